"""FusedConv and FusedGemm, beside onnxruntime."""

import pytest

from tests.frontend.onnx.ops.checks import assert_row_matches, row

MS = "com.microsoft"


@pytest.mark.parametrize(
    "activation, parameters",
    [("Relu", []), ("Sigmoid", []), ("Tanh", []), ("Clip", [-1, 2]), ("LeakyRelu", [0.3]), ("HardSigmoid", [0.1, 0.4])],
)
def test_fused_conv(activation, parameters):
    given = {"activation_params": list(map(float, parameters))} if parameters else {}
    operands = [(1, 3, 5, 6), (4, 3, 3, 3), (4,), (1, 4, 5, 6)]
    assert_row_matches(row("FusedConv", operands, domain=MS, pads=[1] * 4, activation=activation, **given))


@pytest.mark.parametrize(
    "activation, parameters",
    [
        ("Softplus", {}),
        ("Softsign", {}),
        ("Elu", {"activation_alpha": 0.7}),
        ("ThresholdedRelu", {"activation_alpha": 0.7}),
        ("HardSigmoid", {"activation_alpha": 0.1, "activation_beta": 0.4}),
    ],
)
def test_fused_gemm(activation, parameters):
    operands = [(3, 5), (4, 5), (4,)]
    assert_row_matches(row("FusedGemm", operands, domain=MS, transB=1, alpha=0.5, activation=activation, **parameters))
