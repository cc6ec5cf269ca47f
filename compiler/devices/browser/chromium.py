"""Start a headless Chromium with WebGPU."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from webgpu_compile.runtime.adapters import list_adapters

from .programs import Program, running, throwaway_profile

CHROMIUM = Program(
    "Chromium",
    "WEBGPU_COMPILE_CHROMIUM",
    commands=("chromium", "chromium-browser", "google-chrome", "chrome", "msedge"),
    on_macos=tuple(f"{name}.app/Contents/MacOS/{name}" for name in ("Chromium", "Google Chrome", "Microsoft Edge")),
    on_windows=(
        "Chromium/Application/chrome.exe",
        "Google/Chrome/Application/chrome.exe",
        "Microsoft/Edge/Application/msedge.exe",
    ),
)
FLAGS = (
    "--enable-webgpu-developer-features",  # timestamps at full resolution, and the adapter's name
    "--disable-domain-blocking-for-3d-apis",  # or a candidate that kills the device bans the page from the GPU
    "--disable-gpu-process-crash-limit",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
)
# With no display, these lead to the GPU. With no GPU either, they make `requestAdapter` hang.
LINUX_GPU_FLAGS = (
    "--use-angle=vulkan",
    "--enable-features=Vulkan",
    "--disable-vulkan-surface",
    "--ignore-gpu-blocklist",
)
# The first allows Chromium's software adapter. It also adds features that visitors lack, so a GPU does without it.
NO_GPU_FLAGS = ("--enable-unsafe-webgpu", "--enable-features=Vulkan")


@contextmanager
def headless_chromium(url: str, extra_flags: Sequence[str]) -> Iterator[subprocess.Popen[bytes]]:
    """Show `url` in a throwaway profile until the block ends."""
    command = [CHROMIUM.find(), "--headless", *FLAGS]
    if all(adapter.is_software for adapter in list_adapters()):
        command += NO_GPU_FLAGS
    elif sys.platform == "linux":
        command += LINUX_GPU_FLAGS
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")  # Chromium refuses to start as root otherwise
    with (
        throwaway_profile() as profile,
        running([*command, f"--user-data-dir={profile}", *extra_flags, url]) as process,
    ):
        yield process
