"""`run`, `bench` and `tune` with a browser as the device."""

import json
import re
import subprocess
import time

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.support import model_from_text, random_array, run_cli
from tests.support.commands import COMMAND
from tests.support.web import bundles
from webgpu_compile.compiler import compile_model
from webgpu_compile.compiler.devices import open_device
from webgpu_compile.compiler.devices.browser.options import BrowserOptions
from webgpu_compile.runtime import InputError, load

CHROMIUM = ["--device", "chromium"]


@pytest.fixture
def imported(folder):
    onnx.save(model_from_text("(float[24,64] x) => (y) { y = MatMul(x, w) }", w=random_array((64, 64))), "model.onnx")
    run_cli("import", "model.onnx")
    return folder


def test_a_chain_tunes_checks_and_times_in_headless_chromium(imported):
    chain = ["tune", "--max-trials", 2, *CHROMIUM, "build", "export-params", "run", "--check", *CHROMIUM]
    chain += ["bench", "--time", 0.1, *CHROMIUM]
    reports = {report["command"]: report for report in run_cli("--json", *chain).reports}
    assert reports["run"]["check"]["passed"]
    assert reports["bench"]["median_ms"] > 0
    records = [json.loads(line) for line in (imported / "tuning.jsonl").read_text().splitlines()]
    assert any(record.get("microseconds", 0) > 0 for record in records)


def test_a_closed_tab_loses_no_finished_trial(imported, page):
    database = imported / "tuning.jsonl"
    with subprocess.Popen([*COMMAND, "tune", "--device", "browser"], stderr=subprocess.PIPE, text=True) as process:
        try:
            page.goto(next(match[0] for line in process.stderr if (match := re.search(r"http\S+", line))))
            while process.poll() is None and not (database.exists() and database.stat().st_size):
                time.sleep(0.02)
            finished = database.read_text()
            page.close()
            message = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in message) == (1, False)
    assert "the tab was closed" in message
    assert database.read_text().startswith(finished)


def test_a_model_in_the_tab_runs_like_a_local_one(page):
    with open_device("browser", BrowserOptions(show_url=page.goto)) as device:
        inputs = {
            name: np.array([i, 2], dtype)
            for i, (name, dtype) in enumerate(
                zip(bundles.HOSTILE_NAMES, ["f2", ">f4", "f8", "i8", "u1", "f4"], strict=True)
            )
        }
        with device.load(bundles.hostile()) as model:
            outputs = model.run(inputs)
        assert {name: value.tolist() for name, value in outputs.items()} == {
            f"-{name}": [-i, -2] for i, name in enumerate(inputs)
        }
        with pytest.raises(InputError, match="Gather"), device.load(bundles.embedding()) as model:
            model.run({"ids": [10_000]})


def test_pictures_in_and_out_of_the_shell(folder):
    pixels = random_array((9, 12, 3), "uint8") * 25
    Image.fromarray(pixels).save("in.png")
    result = run_cli("-o", bundles.negative(), "run", "--input", "x=in.png", "--output", "out.png")
    np.testing.assert_array_equal(Image.open("out.png"), 255 - pixels)
    assert "1x3x9x12 (stretch, bilinear), levels 0 to 1, mean 0, deviation 1" in result.stderr


@pytest.mark.parametrize(("program", "message"), [("no-such-browser", "no Chromium was found"), ("false", "status 1")])
def test_a_chromium_that_does_not_start(folder, monkeypatch, program, message):
    monkeypatch.setenv("WEBGPU_COMPILE_CHROMIUM", program)
    assert message in run_cli("-o", bundles.embedding(), "run", *CHROMIUM, status=1).stderr


def test_a_seed_gives_the_page_the_draws_of_python(folder):
    bundle = compile_model(model_from_text("() => (y) { y = RandomUniform<shape=[64]>() }"), "dist")
    with load(bundle) as model:
        expected = model.run({}, seed=2**32 - 1)["y"]
    with open_device("chromium") as device, device.load(bundle) as model:
        np.testing.assert_array_equal(model.run({}, seed=2**32 - 1)["y"], expected)
        assert not np.array_equal(model.run({})["y"], model.run({})["y"])
        for inputs, seed, message in [({}, -1, "not a whole number"), ({"seed": 1}, 1, "given twice")]:
            with pytest.raises(InputError, match=message):
                model.run(inputs, seed=seed)
