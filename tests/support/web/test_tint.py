"""The plugin that puts the tests' shaders through Tint must itself be able to fail."""

import pytest

from tests.support.web import tint
from webgpu_compile.runtime.device import open_device


def shader(body):
    head = "@group(0) @binding(0) var<storage, read_write> x: array<f32>;"
    return f"{head} @compute @workgroup_size(8) fn main(@builtin(local_invocation_index) i: u32) {{ {body} }}"


@pytest.mark.parametrize("body", ["x[i] = 3.40282347e+38f;", "if (i > 3u) { return; } workgroupBarrier(); x[i] = 1.0;"])
def test_a_shader_that_only_naga_accepts_fails_its_test(body):
    open_device().pipeline(shader(body), ["read_write"])
    with pytest.raises(pytest.fail.Exception, match="Tint does not"):
        tint.check_compiled_shaders()


def test_subgroups_get_their_enable_line():
    code = shader("x[i] = subgroupAdd(x[i]);")
    assert "subgroups" in tint.TINT.complaint(code)
    assert tint.TINT.complaint(tint.as_browsers_get_it(code)) is None
