"""Find a browser's executable, and run it for the length of a block."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from webgpu_compile.runtime.errors import DeviceError

EXIT_TIMEOUT_S = 10
_WINDOWS_FOLDERS = ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA")
_MACOS_FOLDERS = ("/Applications", "~/Applications")


@dataclass(frozen=True)
class Program:
    name: str
    variable: str  # of the environment, which names another executable
    commands: tuple[str, ...]  # on the PATH
    on_macos: tuple[str, ...]  # under an Applications folder
    on_windows: tuple[str, ...]  # under Program Files, or the user's own equivalent
    set_up: Callable[[Path], list[str]]  # prepares a new profile, and gives the flags that WebGPU needs

    def find(self) -> str:
        installed = [
            *(Path(folder, path).expanduser() for path in self.on_macos for folder in _MACOS_FOLDERS),
            *(Path(os.environ[key], path) for path in self.on_windows for key in _WINDOWS_FOLDERS if key in os.environ),
        ]
        named = os.environ.get(self.variable)
        for candidate in [named] if named else [*self.commands, *map(str, installed)]:
            if path := shutil.which(candidate):
                return path
        places = named or f"{', '.join(self.commands)} on the PATH, and where installers put it"
        raise DeviceError(
            f"no {self.name} was found (looked for {places})",
            where=f"--device {self.name.lower()}",
            remedy=f"install it, set {self.variable} to its executable, or use --device browser",
        )


@contextlib.contextmanager
def running(program: Program, arguments: Sequence[str]) -> Iterator[subprocess.Popen[bytes]]:
    """Headless, in a throwaway profile."""
    executable, quiet = program.find(), subprocess.DEVNULL
    with tempfile.TemporaryDirectory(prefix="webgpu-compile-", ignore_cleanup_errors=True) as profile:
        command = [executable, "--headless", *program.set_up(Path(profile)), *arguments]
        process = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
        try:
            yield process
        finally:
            _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    # A launcher's script, or Firefox on Windows, runs the browser as a child that would outlive it.
    members = _family(process)
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(EXIT_TIMEOUT_S)
    for member in members:
        with contextlib.suppress(psutil.Error):
            member.kill()
    process.wait()


def cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    """What a browser's living processes have used so far."""
    total = 0.0
    for member in _family(process):
        with contextlib.suppress(psutil.Error):
            times = member.cpu_times()
            total += times.user + times.system
    return total


def _family(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
    if process.poll() is None:
        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            return [parent, *parent.children(recursive=True)]
    return []
