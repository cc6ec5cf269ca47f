"""A pytest plugin with the three places where JavaScript runs: real headless Chromium, Deno, and Node on Dawn.

Fixtures:
  `chromium`, `deno`, `node`, and `js` (each of the three in turn): a `Host`.
  `page`: a Playwright page with empty storage, with WebGPU and canvases; an uncaught error in it fails the test.
  `load_anywhere`: `load` of the Python runtime and then of each host, with the same interface and errors.
  `site`: the web server behind them. `page.goto(site.url(folder) + "index.html")`.

    outputs = js.run(bundle, {"x": x})
    total = js.call("async (url, x) => { await import(url + 'runtime/index.js'); ... }", js.url(bundle), x)

Arrays cross as `{ data, shape, dtype }`, at any depth and in both directions.

`pytest --runtime deno tests/frontend` (or `node`) runs the models of any tests through the JavaScript runtime instead.
"""

import contextlib
from urllib.parse import urlsplit

import pytest

from tests.support.web.hosts import PageHost, ShellHost, deno_binary, node_environment
from tests.support.web.site import Site
from webgpu_compile import runtime
from webgpu_compile.compiler import onnx_backend
from webgpu_compile.compiler.devices.browser.chromium import CHROMIUM, FLAGS, NO_GPU_FLAGS, UNUSED_FEATURES

JAVASCRIPT_FIXTURES = {"js", "browser", "chromium", "deno", "node", "featured_node"}
# Without these, a canvas in headless Chromium loses the device.
SWIFTSHADER_FLAGS = ["--use-vulkan=swiftshader", "--use-angle=swiftshader", "--use-webgpu-adapter=swiftshader"]
# Only the last such flag counts, so this one repeats what Playwright's own turns off.
FEATURES_FLAG = (
    f"--disable-features={UNUSED_FEATURES},AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,"
    "HttpsUpgrades,HttpsFirstBalancedModeAutoEnable,PaintHolding,AvoidCorsURLLoaderRestartOnRedirect"
)


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM.find(), args=[*FLAGS, *NO_GPU_FLAGS, *SWIFTSHADER_FLAGS, FEATURES_FLAG]
        )


@pytest.fixture
def site():
    site = Site()
    yield site
    site.close()


@pytest.fixture(scope="session")
def browser_window(browser):
    """A window costs as much to open as a tab and its device do, so the tests' tabs share one."""
    context = browser.new_context(viewport={"width": 1100, "height": 800})
    context.set_default_timeout(120_000)
    context.new_page()  # keeps it open, and serves `chromium`
    return context


@contextlib.contextmanager
def _watched(page):
    """Afterwards the window has only its first tab and no storage, and an uncaught error fails the test."""
    window, errors, visited = page.context, [], []
    handlers = {
        "pageerror": lambda error: errors.append(error),  # noqa: PLW0108 (Playwright tags its handlers)
        "framenavigated": lambda frame: visited.append(urlsplit(frame.url)),
    }
    for event, handler in handlers.items():
        page.on(event, handler)
    yield page
    for tab in window.pages[1:]:
        tab.close()
    tools = window.new_cdp_session(window.pages[0])
    for origin in {f"http://{url.netloc}" for url in visited if url.scheme == "http"}:  # a later test may get its port
        tools.send("Storage.clearDataForOrigin", {"origin": origin, "storageTypes": "all"})
    tools.detach()
    for event, handler in handlers.items():
        page.remove_listener(event, handler)
    assert not errors


@pytest.fixture
def page(browser_window):
    with _watched(browser_window.new_page()) as page:
        yield page


@pytest.fixture
def chromium(browser_window, site):
    """A new document in the first tab, which costs half as much as a new tab. Scripts change nothing that lasts."""
    with _watched(browser_window.pages[0]) as page:
        yield PageHost(page, site)


@pytest.fixture(scope="session")
def deno():
    flags = ["--no-config", "--no-npm", "--allow-read", "--v8-flags=--expose-gc"]
    host = ShellHost([deno_binary(), "run", *flags], DENO_NO_UPDATE_CHECK="1")
    yield host
    host.close()


@pytest.fixture(scope="session")
def node():
    host = ShellHost(["node"], **node_environment())
    yield host
    host.close()


@pytest.fixture(params=["chromium", "deno", "node"])
def js(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["python", "chromium", "deno", "node"])
def load_anywhere(request):
    return runtime.load if request.param == "python" else request.getfixturevalue(request.param).load


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        chosen = item.callspec.params if hasattr(item, "callspec") else {}
        if {*item.fixturenames, chosen.get("load_anywhere")} & JAVASCRIPT_FIXTURES:
            item.add_marker("javascript")


def pytest_addoption(parser):
    parser.addoption("--runtime", choices=["deno", "node"], help="run the tests' models in this JavaScript host")


@pytest.fixture(autouse=True)
def _chosen_runtime(request):
    name = request.config.getoption("--runtime")
    if name and not request.node.get_closest_marker("python_runtime"):
        monkeypatch = request.getfixturevalue("monkeypatch")
        for module in (runtime, onnx_backend):
            monkeypatch.setattr(module, "load", request.getfixturevalue(name).load)
        monkeypatch.setattr("tests.support.reference.SCRATCH", None)  # Deno reads nothing under /dev
