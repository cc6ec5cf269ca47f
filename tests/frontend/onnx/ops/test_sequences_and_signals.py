"""Recurrent networks, Einsum, determinants and Fourier transforms."""

import numpy as np
import pytest

from tests.frontend.onnx.ops.checks import assert_row_is_refused, assert_row_matches, ints, row, tied
from tests.support import assert_close, compiled, model_from_text, one_node_model, random_array

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN = 5
LENGTHS = ints(11, 0, 4, dtype="int32")


def recurrent(op, *, lengths=None, steps=(1, 11), direction="forward", **keywords):
    count, width, states = 1 + (direction == "bidirectional"), GATES[op] * HIDDEN, 1 + (op == "LSTM")
    inputs = [("t", 3, 4), (count, width, 4), (count, width, HIDDEN), (count, 2 * width), lengths]
    inputs += [(count, 3, HIDDEN)] * states + [(count, 3 * HIDDEN)] * (op == "LSTM")
    sizes = [{"t": each} for each in steps]
    return row(op, inputs, sizes=sizes, outputs=1 + states, direction=direction, hidden_size=HIDDEN, **keywords)


@pytest.mark.parametrize(
    "case",
    [
        recurrent("RNN", direction="reverse", activations=["LeakyRelu"], activation_alpha=[0.3], clip=0.8, opset=7),
        recurrent("GRU", direction="bidirectional", lengths=LENGTHS, steps=[11]),
        recurrent("GRU", linear_before_reset=1, clip=1.5),
        recurrent("LSTM", direction="bidirectional", lengths=LENGTHS, steps=[11]),
        recurrent(
            "LSTM",
            input_forget=1,
            activations=["HardSigmoid", "Softsign", "Tanh"],
            activation_alpha=[0.3],
            activation_beta=[0.4],
        ),
        row("Einsum", [("b", 3, "n", 4), ("b", 3, 6, 4)], equation="bhid,bhjd->bhij"),
        row("Einsum", [(2, 1, 3, 4), (1, 5, 4, 2)], equation="...ij,...jk"),
        row("Einsum", [(2, 3), (4, 5), (3, 4)], equation="ab, cd, bc -> da"),
        row("Einsum", [("n", "n", 2), (2, 3)], equation="iij,jk->"),
        row("Einsum", [(3,), (4,)], equation="b,a"),
        row("Einsum", [tied((2, 3), "int64"), tied((3, 4), "int64")], equation="ij,jk->ki"),
        row("Det", [(2, "n", "n")], sizes=({"n": 1}, {"n": 9})),
        row("Det", [ints([0, 1, 2], [0, 3, 4], [0, 5, 7], dtype="float32")]),
        row("STFT", [(2, "n", 1)], [np.array(16), random_array((64,))], sizes=({"n": 64}, {"n": 150}), atol=1e-4),
    ],
)
def test_matches_reference(case):
    assert_row_matches(case)


@pytest.mark.parametrize(
    ("declared", "sizes", "inverse"),
    [
        *(((2, length), [(2, length)], inverse) for length in (12, 4800, 1031) for inverse in (0, 1)),
        # The square of the last length passes 32 bits, or 31. Both directions compute it in the same shaders.
        (("b", "n"), [(2, 1), (2, 30), (2, 1031), (1, 70_001)], 0),
        (("b", "n"), [(2, 1), (2, 30), (2, 1031), (1, 47_001)], 1),
    ],
    ids=[f"{way}-{name}" for name in ("direct", "split", "prime", "dynamic") for way in ("forward", "inverse")],
)
def test_dft_matches_numpy(declared, sizes, inverse):
    with compiled(one_node_model("DFT", [(*declared, 2)], inverse=inverse), gpu_classes="cpu") as loaded:
        for size in sizes:
            x = random_array((*size, 2))
            spectrum = (np.fft.ifft if inverse else np.fft.fft)(x[..., 0].astype("float64") + 1j * x[..., 1])
            expected = np.stack([spectrum.real, spectrum.imag], -1).astype("float32")
            assert_close(loaded.run({"x": x})["y"], expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (recurrent("GRU", lengths=LENGTHS, steps=[10]), "sequence length is out of range"),
        (recurrent("RNN", steps=[2], activations=["Swish"]), "an activation is 'swish'"),
        (row("Einsum", [(2, 3), ("n", 2)], equation="ij,jk->ik"), "3 and 5 do not broadcast|5 and 3 do not broadcast"),
        (row("Einsum", [(2, 3)], equation="ijk"), "does not fit an operand of rank 2"),
        (row("STFT", [(1, 5, 1)], [np.array(2), random_array((8,))]), "frame of 8 is longer than the signal of 5"),
    ],
)
def test_is_refused(case, reason):
    assert_row_is_refused(case, reason)


def test_a_bin_that_cancels_has_a_phase():
    text = """(float[1,40,1] x) => (phase, spectra) {
        spectra = STFT(x, step, window)
        real, imaginary = Split<axis=3, num_outputs=2>(spectra)
        slope = Div(imaginary, real)
        phase = Atan(slope)
    }"""
    model = model_from_text(text, step=np.array(5), window=np.ones(20, "float32"))
    with compiled(model) as loaded:
        outputs = loaded.run({"x": np.full((1, 40, 1), -1, "float32")})
    assert np.isfinite(outputs["phase"]).all()
    assert (outputs["spectra"][0, :, 0, 1] > 0).all()  # torch's Where takes this for +pi
    np.testing.assert_allclose(outputs["spectra"][0, :, 10], 0, atol=1e-9)
