"""Sound in the page of `serve`, in real Chromium."""

import io
import wave

import numpy as np
import onnx
import soundfile

from tests.devices.test_serve import press, settle, showing
from tests.support import model_from_text
from tests.support.sounds import KINDS, encoded, tone, wav, with_length
from tests.support.web import bundles
from tests.support.web.screens import drop, look, shown_problem
from webgpu_compile.compiler import compile_model

GAIN = """(float[batch,n] x, float gain) => (y, both) {
    y = Mul(x, gain)  minus = Neg(y)  pair = Concat<axis=0>(y, minus)  both = Unsqueeze(pair, zero) }"""


def saved(page, number=0):
    with page.expect_download() as download:
        page.get_by_role("link", name="Save as WAV").nth(number).click()
    with wave.open(str(download.value.path())) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
        return samples.reshape(-1, file.getnchannels()).T, file.getframerate()


def test_a_sound_goes_in_and_is_played(page):
    left, right = tone(440, 8000), tone(700, 8000)
    stereo, mono = wav(np.stack([left, right], axis=1), 8000, "i24", extensible=True), (left + right) / 2
    with showing(page, bundles.build(model_from_text(GAIN, zero=np.int64([0])))):
        page.get_by_label("n", exact=True).fill("300")
        page.get_by_label("Values of x").fill("3")
        page.get_by_label("Values of gain").fill("2")
        press(page, "Run")
        assert page.locator("audio").count() == 0  # it is no wave
        page.get_by_role("button", name="Play as sound").first.click()
        np.testing.assert_allclose(saved(page)[0], np.ones((1, 300)), atol=2**-15)

        page.get_by_label("Values of gain").fill("2")
        drop(page, "two.wav", stereo)
        page.wait_for_selector("audio")
        settle(page)
        assert "two.wav: 0.10 s at 8000 Hz, its 2 channels averaged" in page.inner_text("#inputs")
        samples, rate = saved(page, 1)
        assert rate == 8000
        np.testing.assert_allclose(samples, [2 * mono, -2 * mono], atol=2**-15)
        play = "(audio) => new Promise((end) => ((audio.onended = () => end(audio.duration)), audio.play()))"
        assert page.locator("audio").first.evaluate(play) == 0.1
        assert "divided" not in page.inner_text("#outputs")

        page.get_by_label("Values of gain").fill("5")
        page.get_by_label("sample rate").fill("16000")
        press(page, "Run")
        [samples], rate = saved(page)
        expected = tone(440, 16000) + tone(700, 16000)
        assert rate == 16000
        np.testing.assert_allclose(samples[100:-100], expected[100:-100] / abs(expected).max(), atol=0.01)
        assert "divided by its peak" in page.inner_text("#outputs")
        look(page, "serve-sound")
        page.get_by_label("Play at").first.fill("48000")
        page.get_by_label("Play at").first.blur()
        assert saved(page)[1] == 48000

        drop(page, "stream.wav", with_length(stereo, 0))
        page.locator("#inputs", has_text="stream.wav: 0.10 s").wait_for(timeout=10_000)
        settle(page)
        for kind in KINDS:
            page.get_by_label("sample rate").fill("")
            page.get_by_label("Values of gain").fill("0.5")
            drop(page, kind, encoded(kind))
            page.locator("#inputs", has_text=f"{kind}: 2.00 s at 16000 Hz").wait_for(timeout=10_000)
            settle(page)
            np.testing.assert_allclose(saved(page)[0][0], soundfile.read(io.BytesIO(encoded(kind)))[0] / 2, atol=2**-15)

        damaged = [("cannot be read as sound", b"no sound" * 9), ("counts only", with_length(stereo, 600))]
        damaged += [("cut off", whole[: len(whole) * 3 // 4]) for whole in (stereo, *map(encoded, KINDS))]
        for number, (cause, content) in enumerate(damaged):
            name = f"bad{number}.wav"
            page.get_by_label("Sound for x").set_input_files({"name": name, "mimeType": "", "buffer": content})
            page.locator("#problem", has_text=name).wait_for(timeout=10_000)
            assert cause in page.inner_text("#problem")
            assert shown_problem(page, "serve-no-sound")[0].startswith(name)


def test_a_sound_gets_the_rate_that_a_repository_states(page, tmp_path):
    (voice := tmp_path / "voice").mkdir()
    onnx.save(model_from_text("(float[n] x) => (y) { y = Neg(x) }"), voice / "model.onnx")
    (voice / "config.json").write_text('{"sampling_rate": 16000}')
    with showing(page, compile_model(voice, tmp_path / "out", db=tmp_path / "none.jsonl", gpu_classes="phone")):
        drop(page, "low.wav", wav(tone(440, 8000), 8000))
        page.wait_for_selector("audio")
        [samples], rate = saved(page)
    assert rate == 16000
    np.testing.assert_allclose(samples[100:-100], -tone(440, 16000)[100:-100], atol=1e-3)
