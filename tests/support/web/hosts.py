"""Call JavaScript from a test, in a page or in a shell. fixtures.py starts each host."""

import base64
import json
import os
import subprocess
import threading
from pathlib import Path

import numpy as np

from webgpu_compile import runtime
from webgpu_compile.compiler.devices.browser.chromium import CHROMIUM
from webgpu_compile.runtime.bundle import read_description

HERE = Path(__file__).parent
TIMEOUT_S = 600
RUN = """async (url, inputs, options) => {
  const model = await (await import(url + "runtime/index.js")).load(url);
  try { return await model.run(inputs, options); } finally { model.dispose(); }
}"""


class JavaScriptError(Exception):
    def __init__(self, name, message, stack=None):
        super().__init__(f"{name}: {message}")
        self.name = name
        self.message = message
        self.add_note(stack or "")


class Host:
    def call(self, source, *arguments):
        """Call the JavaScript function `source`, and return what it resolves to."""
        answer = json.loads(self._call(source, json.dumps(arguments, default=_flatten)), object_hook=_revive)
        if "error" in answer:
            raise JavaScriptError(**answer["error"])
        return answer.get("value")

    def run(self, bundle, inputs, **options):
        """Load the bundle with its own copy of the runtime, run it once and free it."""
        return self.call(RUN, self.url(bundle), inputs, options)

    def load(self, bundle, memory_budget=None):
        return JavaScriptModel(self, bundle, memory_budget)


class JavaScriptModel:
    """A model in a host, behind the Python runtime's interface."""

    def __init__(self, host, folder, memory_budget):
        self._host = host
        self._key = f"model{id(self)}"
        script = """async (key, url, budget) => {
          const options = { cache: false, memoryBudget: budget ?? undefined };
          globalThis[key] = await (await import(url + "runtime/index.js")).load(url, options);
        }"""
        self._call(script, host.url(folder), memory_budget)
        self.description = read_description(Path(folder))

    def run(self, inputs, **options):
        types = {each.name: each.dtype for function in self.description.functions for each in function.inputs}
        given = {  # only Python takes a plain number, as of its input's type
            name: np.asarray(value, types.get(name) if type(value) in (int, float) else None)
            for name, value in inputs.items()
        }
        return self._method("run", given, {name: value for name, value in options.items() if value is not None})

    def memory(self):
        return self._method("memory")

    def reset(self):
        self._method("reset")

    def load_function(self, name):
        self._method("loadFunction", name)

    def release_function(self, name):
        self._method("releaseFunction", name)

    def close(self):
        self._method("dispose")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _method(self, name, *arguments):
        return self._call("(key, name, values) => globalThis[key][name](...values)", name, arguments)

    def _call(self, script, *arguments):
        try:
            return self._host.call(script, self._key, *arguments)
        except JavaScriptError as error:
            if error.name in ("BundleError", "DeviceError", "InputError"):
                raise getattr(runtime, error.name)(error.message) from error
            raise


class PageHost(Host):
    def __init__(self, page, site):
        self.page = page
        self.url = site.url
        self._wire = site.url(HERE) + "wire.mjs"
        page.goto(site.origin)

    def _call(self, source, arguments):
        return self.page.evaluate(f"async (text) => (await import({self._wire!r})).call({source}, text)", arguments)


class ShellHost(Host):
    def __init__(self, command, **environment):
        self._process = subprocess.Popen(
            [*command, HERE / "shell.mjs"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment,
        )

    def url(self, folder):
        return Path(folder).resolve().as_uri() + "/"

    def _call(self, source, arguments):
        watchdog = threading.Timer(TIMEOUT_S, self._process.kill)
        watchdog.start()
        try:
            print(json.dumps([source, arguments]), file=self._process.stdin, flush=True)
            # Dawn writes its own warnings to the same stream.
            answer = next((line for line in self._process.stdout if line.startswith("answer ")), None)
        finally:
            watchdog.cancel()
        assert answer, f"{self._process.args[0]} ended with status {self._process.wait()}"
        return answer.removeprefix("answer ")

    def close(self):
        self._process.communicate()


def _flatten(array):
    array = np.asarray(array)
    return {"base64": base64.b64encode(array.tobytes()).decode(), "shape": array.shape, "dtype": array.dtype.name}


def _revive(value):
    if "base64" not in value:
        return value
    carrier = "float32" if value["dtype"] == "float16" else value["dtype"]
    return np.frombuffer(base64.b64decode(value["base64"]), carrier).reshape(value["shape"]).astype(value["dtype"])


def deno_binary():
    from deno import find_deno_bin

    return find_deno_bin()


def node_environment():
    """Dawn rejects Debian's lavapipe, so Node borrows Chromium's SwiftShader."""
    binary = Path(CHROMIUM.find()).resolve()
    folders = [binary.parent, binary.parent.parent / "lib" / binary.name]
    drivers = [path for folder in folders if (path := folder / "vk_swiftshader_icd.json").exists()]
    assert drivers, f"no SwiftShader beside {binary}"
    return {"VK_ICD_FILENAMES": str(drivers[0])}
