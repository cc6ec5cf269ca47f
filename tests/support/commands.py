"""The command line, in this process (which has TVM loaded already) or in a new one."""

import json
import subprocess
import sys
from dataclasses import dataclass

from click.testing import CliRunner

COMMAND = [sys.executable, "-m", "webgpu_compile.cli"]


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def reports(self):
        """The objects that `--json` printed."""
        return [json.loads(line) for line in self.stdout.splitlines()]

    def expect(self, status):
        assert status is None or self.status == status, f"exit status {self.status}\n{self.stdout}\n{self.stderr}"
        assert "Traceback" not in self.stderr, self.stderr
        return self


def run_cli(*arguments, status=0):
    """Run `webgpu-compile ARGUMENTS` in the current folder, and assert its exit status unless that is None."""
    from webgpu_compile.cli.main import main

    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    return Result(result.exit_code, result.stdout, result.stderr).expect(status)


def run_process(*arguments, status=0, **keywords):
    """As `run_cli`, in a new process, with the keywords of `subprocess.run`."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, encoding="utf-8", check=False, **keywords
    )
    return Result(result.returncode, result.stdout, result.stderr).expect(status)
