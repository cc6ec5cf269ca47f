"""The chat of `serve`, in real Chromium. Its messages and controls are examples/chat's too."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.support import run_cli
from tests.support.web import talker
from tests.support.web.screens import PHONE, look
from tests.support.web.talker import answer, ask, send
from webgpu_compile.compiler.devices.browser.options import BrowserOptions
from webgpu_compile.compiler.stages.workspace import Workspace
from webgpu_compile.compiler.tools.serve import page_server
from webgpu_compile.compiler.tools.text.serve_chat import ChatCalls
from webgpu_compile.runtime import BundleError

FROM_THE_END = "(list) => list.scrollHeight - list.scrollTop - list.clientHeight"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    source = talker.write_repository(folder / "net")
    chain = f"{talker.IMPORT_FLAGS} build {talker.BUILD_FLAGS} export-params"
    run_cli("-o", folder / "dist", "import", source, *chain.split())
    return folder


def test_a_chat_follows_onnxruntime_and_outlasts_its_mishaps(page, built):
    markup = "<img src=x onerror=alert(1)>" + "w" * 90
    with page_server(Workspace.at(built / "dist"), BrowserOptions()) as server:
        page.set_viewport_size(PHONE)
        page.goto(server.url)
        first = ask(page, markup, 6)
        assert first == answer(markup, count=6)
        assert page.text_content(".user") == markup
        assert re.fullmatch(r"6 tokens · [\d.]+ tokens a second · cut short.*", page.text_content("small"))
        assert page.locator("#chat ol").evaluate("(list) => list.scrollWidth <= list.clientWidth")

        for length in (talker.CONTEXT, 2**20):
            assert ask(page, "x" * length, 6) == first
            expect(page.locator(".trouble")).to_contain_text("This message is too long")
            expect(page.locator(".trouble")).to_be_in_viewport(ratio=1)
            assert len(page.input_value("[name=message]")) == length

        # The list follows an answer until the reader leaves its end.
        send(page, "Go on", 2000)
        log, figures = page.locator("#chat ol"), page.locator("small").last
        figures.filter(has_text=re.compile(r"^([4-9]\d|\d{3,}) tokens")).wait_for()
        assert log.evaluate(FROM_THE_END) < 4
        distance = log.evaluate(f"(list) => (list.scrollTop = 10, ({FROM_THE_END})(list))")
        while log.evaluate(FROM_THE_END) == distance and page.is_visible("[name=stop]"):
            page.wait_for_timeout(20)
        page.click("[name=stop]")
        figures.filter(has_text="stopped").wait_for()
        assert log.evaluate("(list) => list.scrollTop") == 10
        expect(page.locator(".trouble")).to_be_hidden()

        stopped = page.locator(".assistant p").last.text_content()
        assert stopped == answer(markup, first, "Go on", count=len(stopped))
        assert ask(page, "And?", 5) == answer(markup, first, "Go on", stopped, "And?", count=5)
        look(page, "serve-chat")
        page.click("[name=restart]")
        assert ask(page, "And?", 5) == answer("And?", count=5)
    assert ask(page, "Still there?", 5) == answer("And?", count=5)
    assert "server does not answer" in page.text_content(".trouble")


def test_a_model_with_no_template_continues_the_last_message(built, tmp_path):
    calls = ChatCalls(Workspace.at(built / "dist"), tmp_path).calls
    with pytest.raises(BundleError, match=r"no tokenizer\.json"):
        calls["chat"](b"null")
    shutil.copy(built / "net/tokenizer.json", tmp_path)
    about = calls["chat"](b"null")
    assert (about["hasTurns"], about["continuesPrompt"]) == (False, True)
    assert calls["encode"](b'[{"role": "user", "content": "z"}, {"role": "user", "content": "ab"}]') == [0, 1]
    assert calls["decode"](b"[[2, 3], [0, 1]]") == "cd"
