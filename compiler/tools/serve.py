"""`serve`: a page in which to try the bundle."""

from ..devices.browser.options import BrowserOptions
from ..devices.browser.server import Server
from ..stages.build import read_current_bundle
from ..stages.workspace import Workspace
from .tensors.sample_inputs import inputs_for_page


def page_server(workspace: Workspace, options: BrowserOptions) -> Server:
    """It serves for the length of a `with` block."""
    read_current_bundle(workspace)
    server = Server("serve.html", options)
    server.bundles["bundle"], server.make_inputs = workspace.output, inputs_for_page
    return server
