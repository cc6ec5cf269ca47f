import asyncio
import http.client
import ssl
import subprocess
from urllib.parse import urlsplit

import aiohttp
import pytest

from webgpu_compile.compiler.devices.browser.options import BrowserOptions
from webgpu_compile.compiler.devices.browser.server import Server
from webgpu_compile.compiler.devices.browser.session import BrowserSession
from webgpu_compile.runtime.errors import Error


@pytest.fixture
def server(tmp_path):
    bundle = tmp_path / "dist"
    (bundle / "shaders").mkdir(parents=True)
    for file in (bundle / "model.json", bundle / "notes.txt", bundle / "config.json", tmp_path / "model.wasm"):
        file.write_text("content")
    (bundle / "shaders" / "link.wgsl").symlink_to(tmp_path / "model.wasm")
    with Server("serve.html", BrowserOptions()) as server:
        server.bundles["b"] = bundle
        yield server


def status(server, path, headers=None, context=None):
    url = urlsplit(server.url)
    connection = (
        http.client.HTTPSConnection(url.netloc, context=context) if context else http.client.HTTPConnection(url.netloc)
    )
    try:
        connection.request("GET", path.replace("/TOKEN/", url.path), headers=headers or {})
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.mark.parametrize(
    ("path", "headers", "expected"),
    [
        ("/TOKEN/", {}, 200),
        ("/TOKEN/runtime_js/index.js", {}, 200),
        ("/TOKEN/bundles/b/model.json", {}, 200),
        ("/TOKEN/bundles/b/model.json", {"Host": "localhost:9000"}, 200),  # through a forwarded port
        ("/", {}, 403),
        ("/guess/bundles/b/model.json", {}, 403),
        ("/%C3%A9/", {}, 403),
        ("/TOKEN/", {"Host": "rebound.example"}, 403),
        ("/TOKEN/", {"Host": "localhost.example"}, 403),
        ("/TOKEN/", {"Origin": "http://other.example"}, 403),
        ("/TOKEN/", {"Origin": "null"}, 403),
        ("/TOKEN/bundles/b/notes.txt", {}, 404),
        ("/TOKEN/bundles/b/config.json", {}, 404),
        ("/TOKEN/bundles/b/../model.wasm", {}, 404),
        ("/TOKEN/bundles/b/..%2Fmodel.wasm", {}, 404),
        ("/TOKEN/bundles/b/shaders/link.wgsl", {}, 404),
        ("/TOKEN/compiler/devices/browser/pages/__init__.py", {}, 404),
        ("/TOKEN/compiler/devices/browser/server.py", {}, 404),
    ],
)
def test_serves_only_its_own_page_and_only_the_bundle(server, path, headers, expected):
    assert status(server, path, headers) == expected


def test_listens_on_loopback_with_a_new_token_each_time(server):
    with Server("serve.html", BrowserOptions()) as other:
        assert urlsplit(other.url).hostname == "127.0.0.1"
        assert urlsplit(other.url).path != urlsplit(server.url).path


def test_a_port_in_use_is_a_clear_error(server):
    with pytest.raises(Error, match="already in use"), Server("", BrowserOptions(port=urlsplit(server.url).port)):
        pass


def test_the_socket_takes_tabs_only_from_its_own_origin():
    async def handshakes(url):
        own = "http://" + urlsplit(url).netloc
        statuses, sockets = [], []
        async with aiohttp.ClientSession() as client:
            for origin in (None, "http://other.example", own):
                try:
                    sockets.append(await client.ws_connect(url + "socket", origin=origin))
                    statuses.append(101)
                except aiohttp.WSServerHandshakeError as error:
                    statuses.append(error.status)
        return statuses

    with BrowserSession(BrowserOptions(), has_fine_clock=False).server as server:
        assert server.wait_for(asyncio.wait_for(handshakes(server.url), 30)) == [403, 403, 101]


def test_tls(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    with Server("serve.html", BrowserOptions(url_host="localhost", tls_cert=cert, tls_key=key)) as server:
        assert server.url.startswith("https://localhost:")
        assert status(server, "/TOKEN/", context=ssl.create_default_context(cafile=cert)) == 200
    with pytest.raises(Error, match="certificate cannot be used"), Server("", BrowserOptions(tls_cert=cert)):
        pass
