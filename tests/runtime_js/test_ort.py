"""runtime/ort.js: programs written for onnxruntime-web, beside that library and against its declarations."""

import functools
import shutil
import subprocess

import numpy as np
import onnx
import pytest

from tests.support import model_from_text, random_array
from tests.support.web import bundles
from tests.support.web.hosts import JavaScriptError
from tests.support.web.libraries import MODULES, add_import_map

TYPES = {"float": "float32", "float16": "float16", "int32": "int32", "int64": "int64", "uint8": "uint8", "bool": "bool"}


def reversing_model():
    """Each output `r_TYPE` is its input backwards. `scaled` outgrows 32 bits."""
    inputs = ", ".join(f"{onnx_type}[n] {name}_" for onnx_type, name in TYPES.items())
    outputs = ", ".join(f"{onnx_type}[n] r_{name}" for onnx_type, name in TYPES.items())
    nodes = " ".join(f"r_{name} = Slice({name}_, back, end, axis, back)" for name in TYPES.values())
    text = f"({inputs}, int64[2] large) => ({outputs}, int64[2] scaled) {{ {nodes} scaled = Add(large, far) }}"
    return model_from_text(text, back=np.array([-1]), end=np.array([-(2**31)]), axis=np.array([0]), far=np.array(2**40))


@functools.cache
def reversing():
    folder = bundles.build(reversing_model())
    onnx.save(reversing_model(), folder / "model.onnx")
    return folder


ON_THE_HOST = """async (module, address) => {
  const ort = await import(module);
  ort.env.wasm.numThreads = 1;
  ort.env.logLevel = "error";
  const options = { executionProviders: ["wasm"], graphOptimizationLevel: "all" };
  const session = await ort.InferenceSession.create(address, options);
  const show = (tensor) => [tensor.type, tensor.dims, tensor.size, tensor.location, tensor.data.constructor.name,
    Array.from(tensor.data, String), tensor instanceof ort.Tensor];
  const all = (outputs) => Object.entries(outputs).map(([name, tensor]) => [name, show(tensor)]);
  const feeds = {
    float32_: new ort.Tensor(Float32Array.of(1.5, 2, -3)),
    float16_: new ort.Tensor("float16", Uint16Array.of(0x3c00, 0xc100, 0x0001), [3]),
    int32_: new ort.Tensor("int32", [1, -2, 3], [1, 3]).reshape([3]),
    int64_: new ort.Tensor("int64", [1, -2, 3n]),
    uint8_: new ort.Tensor(Uint8ClampedArray.of(0, 7, 255)),
    bool_: new ort.Tensor([true, false, false]),
    large: new ort.Tensor(BigInt64Array.of(-5n, 2n ** 50n)),
  };
  const fails = async (work) => { try { await work(); return false; } catch { return true; } };
  const room = new ort.Tensor("float32", new Float32Array(3), [3]);
  const filled = await session.run(feeds, { r_float32: room, r_bool: null }, { tag: "mine" });
  const picture = new ImageData(Uint8ClampedArray.from({ length: 24 }, (_, i) => (i % 4 < 3 ? 10 * i : 255)), 3, 2);
  const planes = await ort.Tensor.fromImage(picture);
  const element = Object.assign(new Image(), { src: canvasOf(picture).toDataURL() });
  await element.decode();
  const norm = { mean: [2, 4, 8], bias: -3 };
  const found = {
    names: [session.inputNames, session.outputNames],
    metadata: [session.inputMetadata, session.outputMetadata.at(-1)],
    whole: all(await session.run(feeds, { logSeverityLevel: 3 })),
    fetched: all(await session.run(feeds, ["scaled", "r_uint8"])),
    filled: [Object.keys(filled), filled.r_float32 === room],
    posted: (({ cpuData, dataLocation, dims }) => [[...cpuData], dataLocation, dims])(
      structuredClone((await session.run(feeds)).r_int32)),
    room: Array.from(await room.getData()),
    pictures: [
      show(planes), Array.from(planes.toImageData().data), show(await ort.Tensor.fromImage(element)),
      show(await ort.Tensor.fromImage(picture, { tensorFormat: "BGR", norm, resizedWidth: 2, resizedHeight: 3 })),
    ],
    failures: [
      await fails(() => session.run({ float32_: feeds.float32_ })),
      await fails(() => session.run({ ...feeds, int32_: feeds.float32_ })),
      await fails(() => session.run(feeds, ["absent"])),
      await fails(() => session.run(feeds, [])),
      await fails(() => new ort.Tensor("float32", new Float32Array(3), [2, 2])),
      await fails(() => new ort.Tensor("int64", new Int32Array(1))),
      await fails(() => room.gpuBuffer),
      await fails(() => (room.dispose(), room.data)),
      await fails(async () => (await session.release(), session.run(feeds))),
    ],
  };
  return found;

  function canvasOf(image) {
    const canvas = Object.assign(document.createElement("canvas"), { width: image.width, height: image.height });
    canvas.getContext("2d").putImageData(image, 0, 0);
    return canvas;
  }
}"""


def test_a_program_gives_what_it_gives_on_onnxruntime_web(chromium):
    add_import_map(chromium)
    url = chromium.url(reversing())
    expected = chromium.call(ON_THE_HOST, "onnxruntime-web", url + "model.onnx")
    assert all(expected["failures"])
    found = chromium.call(ON_THE_HOST, url + "runtime/ort.js", url)
    assert found["room"] == [-3, 2, 1.5]  # as its documentation says; onnxruntime-web itself leaves zeros
    assert found == expected | {"room": found["room"]}


def test_a_tensor_with_no_dims_will_do_for_a_scalar(deno):
    """As every page with Silero's voice detector gives its rate."""
    script = """async (url) => {
      const { InferenceSession, Tensor } = await import(url + "runtime/ort.js");
      const session = await InferenceSession.create(url);
      const run = (rate) => session.run({ x: new Tensor("int64", [1, 2]), rate: new Tensor("int64", rate) });
      const found = [Array.from((await run([16000n])).y.data, Number), await run([1, 1]).catch(String)];
      await session.release();
      return found;
    }"""
    folder = bundles.build(model_from_text("(int64[2] x, int64 rate) => (y) { y = Mul(x, rate) }"))
    y, refusal = deno.call(script, deno.url(folder))
    assert y == [16000, 32000]
    assert "the model needs 0; give" in " ".join(refusal.split())


ON_THE_GPU = """async (url, contents, count, preallocates) => {
  const { InferenceSession, Tensor, env } = await import(url + "runtime/ort.js");
  const session = await InferenceSession.create(url, { preferredOutputLocation: "gpu-buffer" });
  const device = await env.webgpu.device;
  const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const tensorOf = ({ name, type }, usage) => Tensor.fromGpuBuffer(device.createBuffer({ size: 48, usage }), {
    dataType: type, dims: [/large|scaled/.test(name) ? 2 : count] });
  const feeds = {};
  for (const input of session.inputMetadata) {
    feeds[input.name] = tensorOf(input, STORAGE | COPY_DST | (preallocates ? 0 : COPY_SRC));
    device.queue.writeBuffer(feeds[input.name].gpuBuffer, 0, contents[input.name].data);
  }
  const rooms = {};
  for (const output of session.outputMetadata) rooms[output.name] = tensorOf(output, STORAGE | COPY_SRC);
  try {
    const found = {};
    for (const [name, tensor] of Object.entries(await session.run(feeds, preallocates ? rooms : {}))) {
      const { size } = tensor.gpuBuffer;
      const copy = device.createBuffer({ size, usage: MAP_READ | COPY_DST });
      const encoder = device.createCommandEncoder();
      encoder.copyBufferToBuffer(tensor.gpuBuffer, 0, copy, 0, size);
      device.queue.submit([encoder.finish()]);
      await copy.mapAsync(GPUMapMode.READ);
      const views = [new Uint8Array(copy.getMappedRange().slice())];
      if (!preallocates) views.push(new Uint8Array((await tensor.getData(true)).buffer));
      found[name] = views.map((data) => ({ data, shape: [data.length], dtype: "uint8" }));
      tensor.dispose();
    }
    return found;
  } finally {
    await session.release();
  }
}"""
VALUES = {
    "float32_": np.array([1.5, -2, 3e38, 0, 7], "float32"),
    "float16_": np.array([6e-8, -65504, 0.1, -np.inf, 6.2e-5], "float16"),
    "int32_": np.array([1, -2, 2**31 - 1, 0, 5], "int32"),
    "int64_": np.array([1, -2, 2**31 - 1, -(2**31), 0]),
    "uint8_": np.array([0, 255, 3, 128, 9], "uint8"),
    "bool_": np.array([1, 0, 0, 1, 1], "bool"),
    "large": np.array([-5, 2**50]),
}


def run_on_the_gpu(host, values, *, preallocates=False):
    contents = {name: np.frombuffer(each.tobytes().ljust(48, b"\1"), "uint8") for name, each in values.items()}
    return host.call(ON_THE_GPU, host.url(reversing()), contents, 5, preallocates)


@pytest.mark.parametrize(("host", "preallocates"), [("chromium", False), ("deno", True)])
def test_gpu_buffers_have_onnxs_layouts(request, host, preallocates):
    found = run_on_the_gpu(request.getfixturevalue(host), VALUES, preallocates=preallocates)
    expected = {f"r_{name}": VALUES[f"{name}_"][::-1] for name in TYPES.values()} | {"scaled": VALUES["large"] + 2**40}
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        for content in found[name]:
            assert content.tobytes()[: array.nbytes] == array.tobytes(), name


def test_an_int64_in_a_gpu_buffer_must_fit(deno):
    with pytest.raises(JavaScriptError, match=r"input 'int64_'.*32 bits"):
        run_on_the_gpu(deno, VALUES | {"int64_": np.array([1, 2, 3, 2**31, 5])})


def test_float16_is_rounded_as_numpy_does_and_comes_as_bits_where_it_has_no_array(node):
    script = """async (url, x) => {
      const ort = await import(url + "runtime/ort.js");
      const device = await (await navigator.gpu.requestAdapter()).requestDevice();
      const found = [];
      for (const preferredOutputLocation of ["cpu", "gpu-buffer"]) {
        const options = { preferredOutputLocation, executionProviders: [{ name: "webgpu", device }] };
        const session = await ort.InferenceSession.create(url, options);
        const { y } = await session.run({ x: new ort.Tensor(x.data) });
        found.push({ data: new Uint16Array((await y.getData(true)).buffer), shape: y.dims, dtype: "uint16" });
        await session.release();
      }
      device.destroy();
      return found;
    }"""
    x = random_array((400,)) * np.exp2(np.arange(400, dtype="float32") % 40 - 27)
    folder = bundles.build(
        model_from_text("(float[n] x) => (y) { h = Cast<to=10>(x)  y = Mul(h, k) }", k=np.float16(3))
    )
    expected = (x.astype("float16") * np.float16(3)).view("uint16")
    for found in node.call(script, node.url(folder), x):
        np.testing.assert_array_equal(found, expected)


def test_sessions_of_named_functions_and_of_two_bundles_pass_gpu_tensors(deno):
    script = """async (url, other, ids) => {
      const { default: ort } = await import(url + "runtime/ort.js");
      const { InferenceSession } = await import(other + "runtime/ort.js");
      const embed = await ort.InferenceSession.create(url + "#embed", { preferredOutputLocation: { y: "gpu-buffer" } });
      const first = await InferenceSession.create(url + "#first", { freeDimensionOverrides: { n: 2 } });
      const [{ y }] = await Promise.all([embed.run({ ids: new ort.Tensor("int64", ids) }), embed.release()]);
      const { data, dims } = (await first.run({ x: y })).y;
      y.dispose();
      await first.release();
      return [{ data, shape: dims, dtype: "float32" }, first.inputMetadata[0].shape];
    }"""
    y, shape = deno.call(script, deno.url(bundles.layers()), deno.url(bundles.embedding()), [3, 9])
    np.testing.assert_allclose(y, bundles.TABLE[[3, 9]] * bundles.W**2, rtol=1e-6)
    assert shape == [2, 64]


REFUSALS = {
    "create(url + 'model.onnx')": "give create() the bundle's folder",
    "create(new Uint8Array(8))": "give create() the bundle's folder",
    "create(url + '#absent')": "it has 'main'",
    "create(url + 'absent')": "the address of the bundle's folder",
    "create(stateful)": "without --state",
    "create(url, { preferredOutputLocation: 'ml-tensor' })": "output 'y'",
    "new Tensor(['text'])": "strings",
    "Tensor.fromTexture()": "WebGL",
    "session.startProfiling()": "--profile",
    "session.run({ ids }, { y: new Tensor(new Float32Array(64)) })": "is float32 [1,64], and its preallocated",
    "session.run({ ids: new Tensor('int32', [1]) })": 'give new Tensor("int64", data, [',
    "session.run({ ids: new Tensor('int64', [10000]) })": "Gather",
    "session.run({ ids }).then(({ y }) => y.data)": "await getData()",
}


def test_what_is_not_supported_says_so(deno):
    script = f"""async (url, stateful) => {{
      const {{ InferenceSession: {{ create }}, Tensor }} = await import(url + "runtime/ort.js");
      const [session, ids] = [await create(url, {{ preferredOutputLocation: "gpu-buffer" }}), new Tensor("int64", [1])];
      const messages = [];
      for (const call of [{", ".join(f"async () => {call}" for call in REFUSALS)}])
        messages.push(await call().then(() => "", (error) => error.message));
      await session.release();
      return messages;
    }}"""
    messages = deno.call(script, deno.url(bundles.embedding()), deno.url(bundles.history()))
    for expected, message in zip(REFUSALS.values(), messages, strict=True):
        assert expected in message


TYPED_USE = """
import type * as theirs from "onnxruntime-common";
import * as ours from "./runtime/ort.js";
import { pipeline } from "./runtime/transformers.js";

export const tensors: theirs.TensorConstructor = ours.Tensor;
export const env: theirs.Env = ours.env;
export async function open(options: theirs.InferenceSession.SessionOptions): Promise<theirs.InferenceSession> {
  return ours.InferenceSession.create("/dist/", options);
}
export const back = (tensor: theirs.Tensor): ours.Tensor => tensor;
export const sum = (tensor: ours.TypedTensor<"float32">): number => tensor.data[0];
// @ts-expect-error
new ours.Tensor("int64", new Float32Array(1));
// @ts-expect-error
pipeline({ task: "feature-extraction" });
"""


def test_the_declarations_are_onnxruntimes(folder):
    shutil.copytree(bundles.embedding() / "runtime", folder / "runtime")
    (folder / "node_modules").symlink_to(MODULES)
    (folder / "use.mts").write_text(TYPED_USE, encoding="utf-8")
    flags = "--strict --noEmit --target es2022 --module preserve --skipLibCheck --types @webgpu/types"
    result = subprocess.run(
        [MODULES / ".bin/tsc", *flags.split(), "use.mts"], cwd=folder, capture_output=True, check=False
    )
    assert result.stdout.decode() == ""
