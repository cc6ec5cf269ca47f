"""The page of `serve`, in real Chromium."""

import contextlib
import io
import json
import shutil
import signal
import subprocess

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support import model_from_text, random_array, run_cli
from tests.support.commands import COMMAND
from tests.support.samples import save
from tests.support.web import bundles
from tests.support.web.screens import NO_WEBGPU, PHONE, drop, look, png, shown_problem
from webgpu_compile.compiler.devices.browser.options import BrowserOptions
from webgpu_compile.compiler.stages.workspace import Workspace
from webgpu_compile.compiler.tools.serve import page_server


@contextlib.contextmanager
def showing(page, bundle):
    with page_server(Workspace.at(bundle), BrowserOptions()) as server:
        page.goto(server.url)
        settle(page)
        yield


def settle(page):
    page.wait_for_selector("body:not([data-state=busy])")
    return page.inner_text("#problem" if page.is_visible("#problem") else "#status")


def press(page, button):
    page.get_by_role("button", name=button).click()
    return settle(page)


def test_the_command_shows_a_signature_runs_it_and_stops_on_ctrl_c(page):
    command = [*COMMAND, "--json", "-o", bundles.layers(), "serve"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            page.goto(json.loads(process.stdout.readline())["url"])
            assert settle(page) == "Ready"
            page.select_option("#function", "embed")
            assert settle(page) == "Ready"
            assert page.inner_text("#inputs").split() == ["ids", "int64", "[n]"]
            assert page.inner_text("#weights") == "2.6 MB"
            page.get_by_label("n", exact=True).fill("1")
            page.get_by_label("Values of ids").fill("7")
            press(page, "Run")
            shown = [float(text) for text in page.inner_text("#outputs .values").split(", ")[:8]]
            assert shown == pytest.approx((bundles.TABLE[7] * bundles.W)[:8], rel=1e-3)
            page.get_by_label("Values of ids").fill("10000")
            assert "Gather" in press(page, "Run")
            page.get_by_label("Values of ids").fill("")
            assert "runs took from" in press(page, "Benchmark")
            assert page.inner_text("#median-time").endswith("s")
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def test_the_page_makes_up_the_inputs_that_the_shell_does(page, folder):
    """The mask's length is a sum, the shape must be searched for, and only plainer indices are in range."""
    text = """(float[n] x, float[m] past, float[total] mask, int64[2] shape, int64[1] i) => (y) {
        present = Concat<axis=0>(past, x)  masked = Mul(present, mask)  rows = Reshape(masked, shape)
        j = Mul(i, i)  picked = Gather(table, j)  y = Add(rows, picked) }"""
    model = save(model_from_text(text, table=random_array((2,))))
    run_cli("import", model, "build", "export-params", "run", "--at", "n=3", "--output", "shell.npz")
    with showing(page, folder / "dist"):
        page.get_by_label("n", exact=True).fill("3")
        assert press(page, "Run").startswith("Ran")
        assert page.get_by_label("total").input_value() == "131"
        shown = [float(text) for text in page.inner_text("#outputs .values").split(", ")[:8]]
    assert shown == pytest.approx(np.load("shell.npz")["y"].ravel()[:8], rel=1e-3)


def test_a_dropped_picture_is_run_and_drawn(page):
    with showing(page, bundles.negative()):
        drop(page, "yellow.png", png((255, 200, 0)))
        assert settle(page) == "Ran on the picture"
        shot = np.asarray(Image.open(io.BytesIO(page.locator("#outputs canvas").screenshot())).convert("RGB"))
        assert shot[shot.shape[0] // 2, shot.shape[1] // 2].tolist() == [0, 55, 255]
        look(page, "serve-picture")
        drop(page, "notes.txt", b"words")
        assert "not a picture" in settle(page)


def test_names_stay_text(page):
    with showing(page, bundles.hostile()):
        assert press(page, "Run").startswith("Ran")
        assert page.locator("#inputs h3 code:first-child").all_text_contents() == bundles.HOSTILE_NAMES
        expect(page.locator("main img, main script")).to_have_count(0)


def test_a_damaged_bundle_is_explained(page, tmp_path):
    bundle = shutil.copytree(bundles.embedding(), tmp_path / "dist")
    (bundle / "params_shard_1.bin").unlink()
    with showing(page, bundle):
        assert settle(page).startswith("params_shard_1.bin: HTTP status 404")


def test_typed_values_and_their_timings(page):
    page.set_viewport_size(PHONE)
    with showing(page, bundles.embedding()):
        page.get_by_label("n", exact=True).fill("3")
        page.get_by_label("Values of ids").fill("1 2")
        press(page, "Run")
        assert shown_problem(page, "serve-typed") == (
            "input 'ids': 2 values were typed, and its shape [3] holds 3",
            "Type 3 values, or one for all, or change n.",
        )
        page.get_by_label("Values of ids").fill("1 2 3")
        assert press(page, "Run").startswith("Ran")
        assert "runs took" in press(page, "Benchmark")
        look(page, "serve-ran")
        page.get_by_label("n", exact=True).fill("2000000000")
        assert page.locator("#run-time, #median-time, #status").all_inner_texts() == ["Ready", "–", "–"]
        assert page.is_visible("#stale")
        press(page, "Run")
        assert shown_problem(page, "serve-size")[1] == "Give smaller sizes."
        drop(page, "yellow.png", png("yellow"))
        assert "no input of this model takes a picture" in settle(page)
    press(page, "Run")
    assert shown_problem(page, "serve-ended")[0] == "The server does not answer"


def test_without_webgpu(page):
    page.set_viewport_size(PHONE)
    page.add_init_script(NO_WEBGPU)
    with showing(page, bundles.embedding()):
        assert "Node" not in "".join(shown_problem(page, "serve-no-webgpu"))
        assert page.is_hidden("main")
