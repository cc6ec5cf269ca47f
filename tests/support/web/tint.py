"""A pytest plugin: every shader that a test gives to wgpu (naga) also goes through Chromium's compiler, Tint."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from wgpu.backends.wgpu_native import GPUDevice


class Tint:
    """One Node process, started at the first shader. A verdict takes a few milliseconds."""

    def __init__(self):
        self._process = None
        self._verdicts = {}

    def complaint(self, code):
        """Why Tint refuses the shader, or None."""
        if code not in self._verdicts:
            self._verdicts[code] = self._ask(code)
        return self._verdicts[code]

    def _ask(self, code):
        if self._process is None:
            script = Path(__file__).with_suffix(".mjs")
            self._process = subprocess.Popen(["node", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        print(json.dumps(code), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            raise RuntimeError("Node could not start Dawn; run `npm ci`")
        return json.loads(answer)

    def close(self):
        if self._process is not None:
            self._process.communicate()


TINT = Tint()
_compiled = []


def as_browsers_get_it(code):
    """The JavaScript runtime adds the line that Tint demands and naga refuses."""
    uses_subgroups = re.search(r"\bsubgroup[A-Z]\w*\(|@builtin\((subgroup_|num_subgroups)", code)
    return f"enable subgroups;\n{code}" if uses_subgroups else code


def assert_tint_accepts(shaders):
    for code in shaders:
        if "enable wgpu_" in code:  # an extension of wgpu's own, never offered to a browser
            continue
        if complaint := TINT.complaint(as_browsers_get_it(code)):
            pytest.fail(f"naga accepts this shader, but Tint does not:\n{complaint}\n{code}", pytrace=False)


def check_compiled_shaders():
    """Those that wgpu has accepted since the last check."""
    shaders, _compiled[:] = list(_compiled), []
    assert_tint_accepts(shaders)


@pytest.fixture(scope="session", autouse=True)
def _record_shaders():
    create = GPUDevice.create_shader_module

    def recording(device, **arguments):
        module = create(device, **arguments)
        _compiled.append(arguments["code"])
        return module

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GPUDevice, "create_shader_module", recording)
        yield
    TINT.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        result = yield
        check_compiled_shaders()
        return result
    finally:
        _compiled.clear()
