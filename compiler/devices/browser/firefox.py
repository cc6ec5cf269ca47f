"""Start a headless Firefox with WebGPU."""

import json
from pathlib import Path

from .programs import Program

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


def _set_up(profile: Path) -> list[str]:
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items()]
    (profile / "user.js").write_text("".join(lines), encoding="utf-8")
    return ["--no-remote", "--wait-for-browser", "--profile", str(profile)]


FIREFOX = Program(
    "Firefox",
    "WEBGPU_COMPILE_FIREFOX",
    commands=("firefox", "firefox-esr"),
    on_macos=("Firefox.app/Contents/MacOS/firefox",),
    on_windows=("Mozilla Firefox/firefox.exe",),
    set_up=_set_up,
)
