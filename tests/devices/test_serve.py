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

from tests.support.commands import COMMAND
from tests.support.web import bundles
from webgpu_compile.compiler.devices.browser.options import BrowserOptions
from webgpu_compile.compiler.devices.browser.server import Server


@contextlib.contextmanager
def showing(page, bundle):
    with Server("serve.html", BrowserOptions()) as server:
        server.bundles["bundle"] = bundle
        page.goto(server.url)
        settle(page)
        yield


def settle(page):
    page.wait_for_selector("body:not([data-state=busy])")
    return page.inner_text("#status")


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


def test_a_dropped_picture_is_run_and_drawn(page):
    file = io.BytesIO()
    Image.new("RGB", (40, 30), (255, 200, 0)).save(file, "PNG")
    drop = """(bytes) => { const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "yellow.png"));
        document.dispatchEvent(new DragEvent("drop", { dataTransfer })); }"""
    with showing(page, bundles.negative()):
        page.evaluate(drop, list(file.getvalue()))
        assert settle(page) == "Ran on the picture"
        shot = np.asarray(Image.open(io.BytesIO(page.locator("#outputs canvas").screenshot())).convert("RGB"))
        assert shot[shot.shape[0] // 2, shot.shape[1] // 2].tolist() == [0, 55, 255]
        page.evaluate(drop, [1, 2, 3])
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
