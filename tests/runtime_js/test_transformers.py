"""runtime/transformers.js: the library's pipelines give on bundles what they give on onnxruntime-web, in Chromium."""

import shutil
import subprocess
import wave

import numpy as np
import pytest

from tests.runtime_js import small_repositories
from tests.support.web.hosts import JavaScriptError, PageHost
from tests.support.web.libraries import MODULES, add_import_map
from tests.support.web.site import Site
from webgpu_compile.compiler import compile_model

# Both sides run this. `module` is what the one changed line imports.
PAGE = """async (module, hub, modules, data) => {
  const { pipeline } = await import(module);
  const library = await import("@huggingface/transformers");
  Object.assign(library.env, { remoteHost: hub, remotePathTemplate: "{model}/", logLevel: library.LogLevel.NONE });
  const wasm = modules + "onnxruntime-web/dist/ort-wasm-simd-threaded";
  Object.assign(library.env.backends.onnx.wasm, { numThreads: 1, wasmPaths: { wasm: wasm + ".wasm" } });
  if (module.endsWith("/runtime/transformers.js"))
    Object.assign(library.env.backends.onnx.wasm, { proxy: true, wasmPaths: { wasm, mjs: wasm } });
  const noise = (length, scale = 1) => Float32Array.from({ length }, (_, i) => scale * (0.5 + Math.sin(i * i) / 2));
  const plain = (value) => JSON.parse(JSON.stringify(value, (_, each) =>
    each?.ort_tensor ? each.tolist() : ArrayBuffer.isView(each) ? [...each] :
    typeof each === "bigint" ? Number(each) : each));
  const open = (task, name, options) => pipeline(task, name, { dtype: "fp32", ...options });
  const picture = new library.RawImage(Uint8ClampedArray.from(noise(9 * 7 * 3, 255)), 9, 7, 3);
  return plain(await (PROGRAM)({ open, library, noise, picture, plain, data }));
}"""

PROGRAMS = {
    "bert": """async ({ open }) => {
      const texts = ["w3 w4 w5 w9", "w7 w1"];
      const [embed, classify] = [await open("feature-extraction", "bert"), await open("text-classification", "bert")];
      const embeddings = await embed(texts, { pooling: "mean", normalize: true });
      await embed.dispose();
      return [embeddings, await classify(texts, { top_k: 3 })];
    }""",
    "vit": """async ({ open, picture }) => (await open("image-classification", "vit"))(picture, { top_k: 4 })""",
    "detr": """async ({ open, picture }) => {
      const boxes = await (await open("object-detection", "detr"))(picture, { threshold: 0.5, percentage: true });
      const segments = await (await open("image-segmentation", "detr"))(picture, { overlap_mask_area_threshold: 0 });
      if (!boxes.length || !segments.length) throw new Error("nothing was found");
      return [boxes, segments];
    }""",
    "whisper": """async ({ open, noise }) => {
      const hear = await open("automatic-speech-recognition", "whisper");
      const options = { language: "en", repetition_penalty: 1.5 };
      return [await hear([noise(80), noise(50, 0.01)], options), await hear.processor(noise(80))];
    }""",
    "llama": """async ({ open, library, plain }) => {
      const write = (globalThis.write = await open("text-generation", "llama"));
      const options = { max_new_tokens: 8, no_repeat_ngram_size: 2 };
      const together = await Promise.all([write(["w3 w4 w5 w9", "w7 w1"], options), write("w8", options)]);
      library.random.seed(1);
      const drawn = await write("w2 w6", { ...options, do_sample: true, top_k: 5, temperature: 3 });
      const { model, tokenizer } = write;
      const first = await model.generate({ ...tokenizer("w5 w6"), ...options, return_dict_in_generate: true });
      const { logits } = await model(tokenizer(["w1 w2 w3", "w9 w8 w7"])); // another sequence, between two turns
      const input_ids = library.cat([first.sequences, tokenizer("w11 w12").input_ids], 1);
      const turn = { input_ids, attention_mask: library.ones_like(input_ids), past_key_values: first.past_key_values };
      const second = await model.generate({ ...turn, ...options });
      return [together, drawn, plain(first.sequences), logits, second];
    }""",
}

# So that an attention has few variants, each of which takes SwiftShader up to a second to compile.
BOUNDS = {"whisper": {"b": (1, 2), "n": (1, 4)}, "llama": {"b": (1, 2), "n": (1, 16)}}

OPERATORS = """async ({ library: { Tensor, interpolate_4d, matmul, rfft, slice, topk }, noise }) => {
  const of = (...dims) => new Tensor("float32", noise(dims.reduce((a, b) => a * b)), dims);
  const found = [];
  for (const mode of ["nearest", "bilinear", "bicubic"])
    for (const size of [[9, 3], [2, 14], [4, 5]]) found.push(await interpolate_4d(of(1, 2, 6, 7), { size, mode }));
  for (const [a, b] of [[[3, 4], [4, 5]], [[2, 1, 3, 4], [3, 4, 2]], [[4], [2, 4, 3]], [[3, 4], [4]]])
    found.push(await matmul(of(...a), of(...b)));
  found.push(await topk(of(2, 40), 3), await topk(of(2, 9).mul(3).round()), await topk(of(5), 1));
  found.push(await slice(of(3, 7, 5), [1, -2], [99, -99], [1, -1], [2, -2]));
  return [...found, await rfft(of(2, 6), new Tensor("int64", [1n], []))];
}"""


class Sides:
    """Two tabs, since the library keeps the runtime that it first finds. Each has a server of its own."""

    def __init__(self, browser, root):
        self.hub, self.root, self._browser, self._hosts, self.sites = root / "hub", root, browser, {}, {}

    def host(self, side):
        if side not in self._hosts:
            self.sites[side] = Site()
            self._hosts[side] = PageHost(self._browser.new_page(), self.sites[side])
            add_import_map(self._hosts[side])
        return self._hosts[side]

    def bundle(self, name):
        if not (self.root / name).exists():
            source = small_repositories.write(getattr(small_repositories, name)(), self.hub / name)
            keywords = {"db": self.root / "tuning.jsonl", "gpu_classes": "cpu", "dims": BOUNDS.get(name, {})}
            compile_model(source, self.root / name, **keywords)
        return self.root / name

    def theirs(self, program, data=None):
        return self._run(self.host("theirs"), "@huggingface/transformers", program, data)

    def ours(self, bundle, program, data=None):
        host = self.host("ours")
        found = self._run(host, host.url(bundle) + "runtime/transformers.js", program, data)
        hub = host.url(self.hub).removeprefix(self.sites["ours"].origin)
        paths = self.sites["ours"].requests
        assert not [path for path in paths if path.startswith(hub) or ".onnx" in path or "ort-wasm" in path]
        return found

    def _run(self, host, module, program, data):
        return host.call(PAGE.replace("PROGRAM", program), module, host.url(self.hub), host.url(MODULES), data)

    def close(self):
        for side, host in self._hosts.items():
            host.page.close()
            self.sites[side].close()


@pytest.fixture(scope="module")
def sides(browser, tmp_path_factory):
    sides = Sides(browser, tmp_path_factory.mktemp("transformers"))
    yield sides
    sides.close()


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, str):
        assert found == expected
    else:
        assert found == pytest.approx(expected, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("name", PROGRAMS)
def test_pipelines(sides, name):
    found = sides.ours(sides.bundle(name), PROGRAMS[name])
    assert_same(found, sides.theirs(PROGRAMS[name]))


def test_the_librarys_own_operators(sides):
    assert_same(sides.ours(sides.bundle("bert"), OPERATORS), sides.theirs(OPERATORS))


def test_a_step_reads_back_only_its_logits(sides):
    program = """async ({ open }) => {
      const write = globalThis.write ?? (await open("text-generation", "llama"));
      const { mapAsync } = GPUBuffer.prototype;
      const sizes = [];
      GPUBuffer.prototype.mapAsync = function (mode, offset, size) {
        if (mode === GPUMapMode.READ) sizes.push(size);
        return mapAsync.call(this, mode, offset, size);
      };
      await write("w3 w4 w5", { max_new_tokens: 12 }).finally(() => Object.assign(GPUBuffer.prototype, { mapAsync }));
      return sizes;
    }"""
    sizes = sides.ours(sides.bundle("llama"), program)
    assert len(sizes) == 12
    assert max(sizes) <= 4 * (small_repositories.decoders.VOCABULARY + 1)


def test_a_failure_names_its_cause_and_spares_later_calls(sides):
    program = """async ({ open, library, data: address }) => {
      const messageOf = (work) => work.then(() => "", (error) => error.message);
      const failures = [
        await messageOf(open("feature-extraction", "someone/else")),
        await messageOf(open("feature-extraction", "bert", { model_file_name: "absent" })),
        await messageOf(library.matmul(library.ones([2, 3]).to("float32"), library.ones([2, 3]).to("float32"))),
      ];
      const events = [];
      const options = { device: "webgpu", progress_callback: (event) => events.push(event) };
      const embed = await open("feature-extraction", address, options);
      failures.push(await messageOf(embed("<|en|>")));
      const progress = events.findLast(({ file, loaded }) => file === "weights" && loaded);
      return [failures, (await embed("w1 w2")).dims, progress];
    }"""
    bundle = sides.bundle("bert")
    failures, dims, progress = sides.ours(bundle, program, sides.host("ours").url(bundle))
    causes = ["'someone/else': it has no bundle", "has no absent.onnx", "cannot be multiplied", "Gather"]
    for cause, message in zip(causes, failures, strict=True):
        assert cause in message
    assert dims == [1, 2, 5]
    assert progress["progress"] == 100


def test_the_librarys_classes_run_on_a_bundle_that_is_given_a_name(sides):
    program = """async ({ library, data: [address, name] }) => {
      if (address) (await import(address + "runtime/transformers.js")).useBundles(library, { [name]: address });
      const model = await library.AutoModel.from_pretrained(name, { dtype: "fp32" });
      return model((await library.AutoTokenizer.from_pretrained(name))("w4 w2"));
    }"""
    bundle = sides.bundle("bert")
    found = sides.ours(bundle, program, [sides.host("ours").url(bundle), "someone/encoder"])
    assert_same(found, sides.theirs(program, [None, "bert"]))
    with pytest.raises(JavaScriptError, match="import the bundle's module before it"):
        sides.theirs(program, [sides.host("theirs").url(bundle), "too/late"])


def test_a_named_bundle_that_could_not_be_opened_is_tried_again(sides):
    program = """async ({ library, data: [module, address] }) => {
      if (module) (await import(module)).useBundles(library, { "someone/late": address });
      const loading = library.AutoModel.from_pretrained("someone/late", { dtype: "fp32" });
      return loading.then((model) => (model.dispose(), "loaded"), ({ name }) => name);
    }"""
    bundle, late, host = sides.bundle("bert"), sides.root / "late", sides.host("ours")
    late.mkdir()
    assert sides.ours(bundle, program, [host.url(bundle) + "runtime/transformers.js", host.url(late)]) == "BundleError"
    shutil.copytree(bundle, late, dirs_exist_ok=True)
    assert sides.ours(bundle, program, []) == "loaded"


def test_each_module_runs_its_own_variant_of_a_model(sides):
    program = """async ({ data: address }) =>
      (await import(address + "runtime/transformers.js")).pipeline("feature-extraction", "bert")
        .then(async (embed) => (await embed("w1")).dims)"""
    other = shutil.copytree(sides.bundle("bert"), sides.root / "other")
    assert sides.ours(sides.bundle("bert"), program, url := sides.host("ours").url(other)) == [1, 1, 5]
    assert any(url.removeprefix(sides.sites["ours"].origin) + "model.wasm" in p for p in sides.sites["ours"].requests)


def published(sides, name, *graphs):
    from huggingface_hub import snapshot_download

    snapshot = snapshot_download(name, allow_patterns=["*.json", *(f"onnx/{graph}.onnx" for graph in graphs)])
    (sides.hub / name).parent.mkdir(parents=True, exist_ok=True)
    (sides.hub / name).symlink_to(snapshot)
    return compile_model(f"hf://{name}", sides.root / name, db=sides.root / "tuning.jsonl", gpu_classes="cpu")


@pytest.mark.models
def test_published_minilm(sides):
    program = """async ({ open }) => {
      const embed = await open("feature-extraction", "Xenova/all-MiniLM-L6-v2");
      return embed(["A cat sits on the mat.", "Hello"], { pooling: "mean", normalize: true });
    }"""
    found = sides.ours(published(sides, "Xenova/all-MiniLM-L6-v2", "model"), program)
    assert_same(found, sides.theirs(program))


@pytest.mark.models
def test_published_whisper(sides, tmp_path):
    subprocess.run(["espeak-ng", "-s", "130", "-w", tmp_path / "speech.wav", "Hello, how are you today?"], check=True)
    with wave.open(str(tmp_path / "speech.wav")) as file:
        samples, step = np.frombuffer(file.readframes(file.getnframes()), "<i2"), file.getframerate() / 16000
    sound = np.interp(np.arange(0, len(samples), step), np.arange(len(samples)), samples / 2**15).astype("float32")
    program = """async ({ open, data: sound }) => {
      const hear = await open("automatic-speech-recognition", "Xenova/whisper-tiny");
      return hear(sound.data, { language: "en", return_timestamps: true });
    }"""
    found = sides.ours(published(sides, "Xenova/whisper-tiny", "encoder_model", "decoder_model_merged"), program, sound)
    assert "how are you" in found["text"].lower()
    assert found == sides.theirs(program, sound)
