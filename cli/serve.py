"""The `serve` command."""

import contextlib
import time

import click

from webgpu_compile.compiler.devices.browser.options import BrowserOptions

from .browser import browser_options
from .display import summary
from .session import Session

EXAMPLES = """\b
Examples:
  webgpu-compile serve --open
  webgpu-compile serve --host 0.0.0.0 --url-host laptop.local --tls-cert cert.pem --tls-key key.pem
"""


@click.command("serve", epilog=EXAMPLES)
@click.option("--open", "launch", is_flag=True, help="Open the page in the default browser.")
@browser_options
@click.pass_obj
def command(session: Session, launch: bool, browser: BrowserOptions) -> None:
    """Try the bundle in a local page, until Ctrl-C."""
    from webgpu_compile.compiler.tools.serve import page_server

    with page_server(session.workspace, browser) as server, contextlib.suppress(KeyboardInterrupt):
        session.report({"url": server.url}, summary("serve", server.url))
        if launch:
            click.launch(server.url)
        while True:
            time.sleep(3600)
