"""Start a headless Firefox with WebGPU."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .programs import Program, running, throwaway_profile

FIREFOX = Program(
    "Firefox",
    "WEBGPU_COMPILE_FIREFOX",
    commands=("firefox", "firefox-esr"),
    on_macos=("Firefox.app/Contents/MacOS/firefox",),
    on_windows=("Mozilla Firefox/firefox.exe",),
)
PREFERENCES = {
    "dom.webgpu.enabled": True,
    "gfx.webgpu.ignore-blocklist": True,
    "dom.allow_scripts_to_close_windows": True,  # the page ends the browser if the command is killed
    "dom.max_script_run_time": 0,
    # A new profile would otherwise open other tabs, and call its maker.
    "browser.aboutwelcome.enabled": False,
    "browser.shell.checkDefaultBrowser": False,
    "browser.startup.homepage_override.mstone": "ignore",
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "app.normandy.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "extensions.update.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}


@contextmanager
def headless_firefox(url: str, extra_flags: Sequence[str]) -> Iterator[subprocess.Popen[bytes]]:
    """Show `url` in a throwaway profile until the block ends."""
    command = [FIREFOX.find(), "--headless", "--no-remote", "--wait-for-browser"]
    with throwaway_profile() as profile:
        lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items()]
        (profile / "user.js").write_text("".join(lines), encoding="utf-8")
        with running([*command, "--profile", str(profile), *extra_flags, url]) as process:
            yield process
