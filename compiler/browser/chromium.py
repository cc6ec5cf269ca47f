"""Start a headless Chromium with WebGPU."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from webgpu_compile.runtime.errors import DeviceError

PATH_VARIABLE = "WEBGPU_COMPILE_CHROMIUM"
NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome", "msedge")
FLAGS = (
    "--enable-unsafe-webgpu",
    "--enable-features=Vulkan",
    "--enable-webgpu-developer-features",  # timestamps at full resolution
    "--disable-domain-blocking-for-3d-apis",  # or a candidate that kills the device bans the page from the GPU
    "--disable-gpu-process-crash-limit",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
)
EXIT_TIMEOUT_S = 10


def find_chromium() -> str:
    names = [os.environ[PATH_VARIABLE]] if PATH_VARIABLE in os.environ else NAMES
    for name in names:
        if path := shutil.which(name):
            return path
    raise DeviceError(
        f"no Chromium was found (looked for {', '.join(names)})",
        where="--device chromium",
        remedy=f"install it, set {PATH_VARIABLE} to its executable, or use --device browser",
    )


@contextmanager
def headless_chromium(url: str) -> Iterator[subprocess.Popen[bytes]]:
    """Show `url` in a throwaway profile until the block ends."""
    flags = ["--headless", *FLAGS]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium refuses to start as root otherwise
    with tempfile.TemporaryDirectory(prefix="webgpu-compile-", ignore_cleanup_errors=True) as profile:
        command = [find_chromium(), *flags, f"--user-data-dir={profile}", url]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(EXIT_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
