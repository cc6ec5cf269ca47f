"""The `devices` command."""

import click

from .display import table
from .session import Session

EXAMPLES = """\b
Examples:
  webgpu-compile devices
  webgpu-compile devices --json > gpu.json && webgpu-compile --target gpu.json build
"""


@click.command("devices", epilog=EXAMPLES)
@click.pass_obj
def command(session: Session) -> None:
    """List this machine's adapters, the default one first. With --json, the output is a file for --target."""
    from webgpu_compile.runtime.adapters import choose_adapter, list_adapters

    choose_adapter()  # with no adapter at all, this says what to install
    adapters = list_adapters()
    devices = [
        {
            "name": adapter.name,
            "key": adapter.key,
            "backend": adapter.backend,
            "software": adapter.is_software,
            "features": sorted(adapter.features),
            "limits": adapter.limits,
        }
        for adapter in adapters
    ]
    tables = [
        table(
            f"{number}: {adapter}, software" if adapter.is_software else f"{number}: {adapter}",
            ["property", "value"],
            [
                ("features", ", ".join(sorted(adapter.features))),
                *((name, f"{n:,}") for name, n in adapter.limits.items()),
            ],
        )
        for number, adapter in enumerate(adapters)
    ]
    session.report({"devices": devices}, *tables)
