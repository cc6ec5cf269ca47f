import pytest

from webgpu_compile.runtime import native


@pytest.mark.parametrize(
    "text",
    [
        "WGPULimits *",
        "WGPUBindGroupEntry[]",
        "struct WGPUChainedStruct *",
        "uint32_t[4]",
        "void(WGPUDevice const *, WGPUErrorType, WGPUStringView, void *, void *)",
    ],
)
def test_quick_type_parsing_agrees_with_cffis_own(text):
    native.speed_up_type_parsing()
    parser = native.ffi._parser
    assert parser.parse_type(text) == type(parser).parse_type(parser, text)
