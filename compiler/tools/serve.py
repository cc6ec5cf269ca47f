"""`serve`: a page in which to try the bundle."""

from functools import partial
from pathlib import Path
from urllib.parse import quote

from ..devices.browser.model import budget_text
from ..devices.browser.options import BrowserOptions
from ..devices.browser.server import Server
from ..stages.build import read_current_bundle
from ..stages.workspace import Workspace
from .tensors.sample_inputs import inputs_for_page
from .tensors.sounds import sound_for_page, stated_rate
from .text.serve_chat import ChatCalls


def page_server(workspace: Workspace, options: BrowserOptions, tokenizer: Path | None = None) -> Server:
    """It serves for the length of a `with` block."""
    read_current_bundle(workspace)
    server = Server("serve.html", options)
    server.bundles["bundle"] = workspace.output
    server.calls = {
        "inputs": partial(inputs_for_page, workspace.output),
        "rate": lambda _: stated_rate(workspace.output),
        "sound": sound_for_page,
        **ChatCalls(workspace, tokenizer).calls,
    }
    return server


def page_url(server: Server, memory_budget: float | None) -> str:
    return server.url + ("" if memory_budget is None else f"?memoryBudget={quote(budget_text(memory_budget))}")
