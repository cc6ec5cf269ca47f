"""examples/transcribe, built by its Makefile, in real Chromium."""

import io
import json
import re
import subprocess
import wave

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect
from tokenizers import Tokenizer, decoders, models

from tests.examples.building import AWKWARD_NAME, copy_example, make, warm_environment
from tests.examples.failures import check_failures_to_start
from tests.generation.decoders import VOCABULARY, merged
from tests.generation.test_repositories import END, FRENCH, START, TIME, TRANSCRIBE, WHISPER
from tests.support import model_from_text, random_array
from tests.support.web.screens import PHONE, look
from webgpu_compile.runtime import generate, load

RATE = 16_000
# Once `windows` is set, its tokens take the model's place. It notes each prompt, and waits for Stop when they run out.
SCRIPTED = b"""import { generate as real } from "./generate.js?real";
globalThis.prompts = [];
export async function* generate(model, prompt, options) {
  const [tokens, { signal }] = [globalThis.windows?.[prompts.push(prompt) - 1], options];
  if (!globalThis.windows) return yield* real(model, prompt, options);
  if (!tokens) await new Promise((_, reject) => (signal.onabort = () => reject(signal.reason)));
  yield* tokens;
}"""
MICROPHONE = """navigator.mediaDevices.getUserMedia = async () => {
  if (!globalThis.isAllowed) throw new DOMException("", "NotAllowedError");
  const context = new AudioContext();
  const [tone, output] = [context.createOscillator(), context.createMediaStreamDestination()];
  tone.connect(output);
  tone.start();
  return (globalThis.microphone = output.stream);
};"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    source = tmp_path_factory.mktemp("transcribe") / f"{AWKWARD_NAME} as ONNX"
    source.mkdir()
    text = """(float[1,8,3000] input_features) => (float[1,12,8] last_hidden_state) {
        start = Slice(input_features, zero, twelve, last)  last_hidden_state = Transpose<perm=[0,2,1]>(start) }"""
    encoder = model_from_text(text, zero=np.array([0]), twelve=np.array([12]), last=np.array([2]))
    onnx.save(encoder, source / "encoder_model.onnx")
    onnx.save(merged(), source / "decoder_model_merged.onnx")
    tokenizer = Tokenizer(models.BPE({f"<b{n}>": n for n in range(VOCABULARY)}, []))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens([f"<b{n}>" for n in range(END, TIME)])
    tokenizer.save(str(source / "tokenizer.json"))
    generation = WHISPER | {"lang_to_id": {f"<|{code}|>": token for code, token in WHISPER["lang_to_id"].items()}}
    configs = {"generation": generation, "preprocessor": {"feature_size": 8}, "tokenizer": {}}
    for name, content in configs.items():
        (source / f"{name}_config.json").write_text(json.dumps(content))
    flags = "IMPORT_FLAGS=--dim b=1 --dim n=1..4", "BUILD_FLAGS=--gpu-class cpu"  # few and small shaders
    return make(copy_example("transcribe", source.parent), f"MODEL={source}", *flags) / "dist"


def choose(page, sound, name="talk.wav"):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, RATE, 0, "NONE", ""))
        writer.writeframes(np.round(sound * 32767).astype("<i2").tobytes())
    page.set_input_files("[type=file]:enabled", {"name": name, "mimeType": "audio/wav", "buffer": file.getvalue()})


def rows(page, status="Transcribed"):
    page.locator("#status", has_text=status).wait_for()
    return list(zip(*(page.locator(f"li {part}").all_text_contents() for part in ("button", "p")), strict=True))


def test_files_and_the_microphone(dist, page, site):
    """One page serves all, since its shaders take seconds to compile."""
    site.faults["generate.js"] = [lambda handler, _: handler.answer(SCRIPTED, content_type="text/javascript")]
    page.add_init_script(MICROPHONE)
    page.set_viewport_size(PHONE)
    page.goto(site.url(dist) + "index.html")
    check_a_window_against_python(page, dist)
    check_long_recordings_and_mishaps(page)


def test_a_page_that_cannot_start_says_why(dist, page, site):
    check_failures_to_start(page, site, dist, "tokenizer.json")


def check_a_window_against_python(page, dist):
    sound = np.pad(random_array((1700,)).clip(-3, 3) / 4, (0, 480_000 - 1700)).astype("float32")
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(sound, 200, "reflect"), 400)[:-1:160]
    power = np.abs(np.fft.rfft(frames * np.sin(np.pi * np.arange(400) / 400) ** 2)) ** 2
    filters = onnx.numpy_helper.to_array(onnx.load(dist.parent / "features.onnx").graph.initializer[-1])
    level = np.log10(np.maximum(filters @ power.T, 1e-10))
    with load(dist / "model") as model:
        inputs = model.run({"sound": sound[None]}, function="features")
        np.testing.assert_allclose(inputs["input_features"][0], np.maximum(level, level.max() - 8) / 4 + 1, atol=1e-3)
        tokens = list(generate(model, [START, FRENCH], inputs=inputs, temperature=0, max_tokens=38))
    end = next(at for at in range(2, len(tokens)) if tokens[at] >= TIME)

    page.select_option("select", label="French")
    choose(page, sound[:1700])
    assert rows(page)[0][1] == "".join(f"<b{token}>" for token in tokens[2:end] if token < END) != ""


def check_long_recordings_and_mishaps(page):
    def at(seconds):
        return TIME + int(seconds * 50)

    windows = [
        [FRENCH, TRANSCRIBE, at(0), 1, at(10), at(10), 2, at(24), at(24), 3],  # the last segment is cut off
        [TRANSCRIBE, at(0.5), 3, 4, at(9)],
        [TRANSCRIBE, at(0), 5],  # after a window of silence
        [FRENCH, TRANSCRIBE, at(0), 6, at(0.1)],
    ]
    page.evaluate("(tokens) => (windows = tokens)", windows)
    page.select_option("select", label="Detect")
    sound = np.full(86 * RATE, 0.1)
    sound[53 * RATE : 85 * RATE] = 0
    choose(page, sound, "<i>" + "long" * 30)
    expected = [
        ("00:00.0 – 00:10.0", "<b1>"),
        ("00:10.0 – 00:24.0", "<b2>"),
        ("00:24.5 – 00:33.0", "<b3><b4>"),
        ("01:24.0 – 01:26.0", "<b5>"),
    ]
    assert rows(page, "86.0 s of French") == expected
    assert page.evaluate("prompts") == [[START], [START, FRENCH], [START, FRENCH]]
    assert page.text_content("h2").startswith("<i>long")
    look(page, "transcribe-done")

    page.set_input_files("[type=file]", {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"no sound"})
    expect(page.locator("#problem")).to_contain_text("“notes.txt” has no sound")
    expect(page.locator("#problem")).to_be_in_viewport(ratio=1)
    assert rows(page) == expected
    page.click("#record")
    expect(page.locator("#problem")).to_contain_text("may not use the microphone")

    page.evaluate("isAllowed = true")
    page.click("#record")
    page.locator("#status", has_text=re.compile(r"is on: (?!00:00.[0-4])")).wait_for()
    page.click("#stop")
    assert rows(page) == [("00:00.0 – 00:00.1", "<b6>")]
    assert not page.evaluate("microphone.active")

    choose(page, sound[:RATE])
    page.wait_for_function("prompts.length === 5")
    page.click("#stop")
    assert rows(page, "Stopped") == []
    expect(page.locator("#problem")).to_be_hidden()


@pytest.mark.models
def test_whisper_transcribes_a_long_recording_as_transformers_does(tmp_path, page, site):
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    from tests.frontend.onnx.test_real_models import spoken

    dist = copy_example("transcribe", tmp_path) / "dist"
    subprocess.run(["make", "-C", dist.parent], env=warm_environment(), check=True)  # it always asks the hub again
    sentences = [
        "Hello, how are you today?",
        "The weather is very nice, so we are going to the park.",
        "My brother has a new house in the city.",
        "We will have dinner at seven in the evening.",
        "Please remember to close the door when you leave.",
        "The children are playing in the garden with their friends.",
        "I would like a cup of coffee and a glass of water.",
        "Thank you very much for your help.",
    ]
    sound = np.concatenate([part for each in sentences for part in (spoken(each, tmp_path), np.zeros(RATE))])
    assert len(sound) > 33 * RATE
    processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
    window = sound[None, : 30 * RATE].astype("float32")
    with load(dist / "model") as model:
        features = model.run({"sound": window}, function="features")["input_features"]
    np.testing.assert_allclose(features, processor(window[0], sampling_rate=RATE).input_features, atol=1e-3)

    whole = processor(sound, sampling_rate=RATE, truncation=False, padding="longest", return_tensors="pt")
    reference = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    (segments,) = reference.generate(whole.input_features, return_timestamps=True, return_segments=True)["segments"]
    page.set_default_timeout(900_000)
    page.goto(site.url(dist) + "index.html")
    choose(page, sound)
    found = rows(page, "of English")
    expected = [processor.decode(each["tokens"], skip_special_tokens=True).strip() for each in segments]
    assert [text for _, text in found] == expected
    starts = [float(times[3:7]) for times, _ in found]
    assert starts == pytest.approx([float(each["start"]) for each in segments], abs=0.1)
