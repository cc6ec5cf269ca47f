from tests.support import assert_close, model_from_text, random_array, reference_outputs
from tests.support.web import bundles
from webgpu_compile.runtime.bundle import read_description


def test_a_kernel_at_several_sizes_has_one_shader(js):
    text = """(float[1,8,12,12] a, float[1,24,12,12] b, float[1,16,8,16] c) => (x, y, z) {
        x = Conv<group=8, pads=[1,1,1,1]>(a, u)
        y = Conv<group=24, pads=[1,1,1,1]>(b, v)
        z = Conv<group=16, pads=[1,1,1,1]>(c, w) }"""
    model = model_from_text(text, **{name: random_array((n, 1, 3, 3)) for name, n in (("u", 8), ("v", 24), ("w", 16))})
    bundle = bundles.build(model, gpu_classes="discrete")
    description = read_description(bundle)
    assert (len(description.kernels), len(description.shaders)) == (3, 1)
    shapes = {"a": (1, 8, 12, 12), "b": (1, 24, 12, 12), "c": (1, 16, 8, 16)}
    inputs = {name: random_array(shape) for name, shape in shapes.items()}
    expected = reference_outputs(model, inputs)
    for name, value in js.run(bundle, inputs).items():
        assert_close(value, expected[name])
