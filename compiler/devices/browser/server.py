"""The local web server: our pages, the runtime and bundles, for whoever has the token in its address."""

import asyncio
import ipaddress
import logging
import os
import re
import secrets
import socket
import ssl
import threading
from collections.abc import Awaitable, Callable, Coroutine
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Any, Self, TypeVar

import msgspec
from aiohttp import web

from webgpu_compile.runtime.errors import Error

from ...bundle.runtime_files import linked_runtime, runtime_sources
from .options import BrowserOptions
from .wire import pack

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
T = TypeVar("T")

# By name, since the bundle's folder may hold other files of the user's.
BUNDLE_FILE = re.compile(
    r"model\.(json|wasm)|ndarray-cache\.json|params_shard_\d{1,9}\.bin|shaders/\w[\w.-]{0,200}\.wgsl",
    re.ASCII,
)
LARGEST_REQUEST = 257 * 2**20  # the page sends sound files of up to 256 MiB
CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
FILE_TYPES = {".mjs": "text/javascript", ".wasm": "application/wasm"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; img-src data: blob:; "
    "media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    # An isolated page gets a finer clock.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
}

log = logging.getLogger(__name__)


class Server:
    """Serves `page` at `url`, on a thread of its own, for the length of a `with` block."""

    def __init__(self, page: str, options: BrowserOptions, on_socket: Handler | None = None) -> None:
        self.bundles: dict[str, Path] = {}  # served under bundles/NAME/
        self.files: dict[str, Path] = {}  # by address, each under files/
        self.calls: dict[str, Callable[[bytes], object]] = {}  # from a POST's body to a message, under calls/
        self.url = ""
        self.visits = 0  # requests for the page itself
        self._options = options
        self._scheme = "https" if options.tls_cert else "http"
        self._url_host = options.url_host or _reachable_name(options.host)
        self._token = secrets.token_urlsafe(16)
        self._assets = _assets()
        self._page = f"compiler/devices/browser/pages/{page}"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        app = web.Application(middlewares=[self._guard], client_max_size=LARGEST_REQUEST)
        if on_socket:
            app.router.add_get("/{token}/socket", on_socket)
        app.router.add_post("/{token}/calls/{name}", self._call)
        app.router.add_get("/{token}/files/{path:.+}", self._file)
        app.router.add_get("/{token}/bundles/{name}/runtime/{path}", self._runtime_file)
        app.router.add_get("/{token}/bundles/{name}/{path:.+}", self._bundle_file)
        app.router.add_get("/{token}/{path:.*}", self._asset)
        self._runner = web.AppRunner(app, access_log=None, logger=_SilentLog(), shutdown_timeout=0.2)

    def __enter__(self) -> Self:
        context = _tls_context(self._options)
        self._thread.start()
        try:
            port = self.wait_for(self._listen(context))
        except OSError as error:
            self.__exit__()
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
            where = f"{self._options.host}:{self._options.port}"
            raise Error(f"cannot listen here: {cause}", where=where, remedy="give another --host or --port") from error
        host = f"[{self._url_host}]" if ":" in self._url_host else self._url_host
        self.url = f"{self._scheme}://{host}:{port}/{self._token}/"
        if not context and not _is_loopback(self._url_host):
            log.warning("browsers offer WebGPU only on localhost or over https: give --tls-cert")
        return self

    def __exit__(self, *_: object) -> None:
        self.wait_for(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the server's thread."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _listen(self, context: ssl.SSLContext | None) -> int:
        await self._runner.setup()
        await web.TCPSite(self._runner, self._options.host, self._options.port, ssl_context=context).start()
        return int(self._runner.addresses[0][1])

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "").lower()
        name = re.sub(r":\d+$", "", host).strip("[]")
        # A foreign name that resolves to this machine is how another site would pass for ours. An address cannot be.
        if name not in ("localhost", self._url_host.lower()) and _address(name) is None:
            raise web.HTTPForbidden(text="This is not the server's name. Give it with --url-host.")
        origin = request.headers.get("Origin")
        if (origin or "Upgrade" in request.headers) and origin != f"{self._scheme}://{host}":
            raise web.HTTPForbidden(text="Only the server's own page may ask.")
        token = request.match_info.get("token", "")
        if not (token.isascii() and secrets.compare_digest(token, self._token)):
            raise web.HTTPForbidden(text="Open the whole address that the command printed.")
        return await handler(request)

    async def _asset(self, request: web.Request) -> web.StreamResponse:
        self.visits += not request.match_info["path"]
        return self._asset_at(request.match_info["path"] or self._page)

    async def _runtime_file(self, request: web.Request) -> web.StreamResponse:
        """Ours, and not the folder's: a page runs no script that the user's files could hold."""
        return self._asset_at(f"runtime/{request.match_info['path']}")

    async def _file(self, request: web.Request) -> web.StreamResponse:
        file = self.files.get(f"files/{request.match_info['path']}")
        if file is None:
            raise web.HTTPNotFound
        content_type = FILE_TYPES.get(file.suffix, "application/octet-stream")
        return web.FileResponse(file, headers=HEADERS | {"Content-Type": content_type})

    async def _call(self, request: web.Request) -> web.StreamResponse:
        call = self.calls.get(request.match_info["name"])
        if call is None:
            raise web.HTTPNotFound
        try:
            return web.Response(body=pack(call(await request.read())), headers=HEADERS)
        except msgspec.DecodeError as error:
            return _refusal(Error(str(error)))
        except Error as error:
            return _refusal(error)

    def _asset_at(self, path: str) -> web.StreamResponse:
        content_type = CONTENT_TYPES.get(PurePosixPath(path).suffix)
        if path not in self._assets or not content_type:
            raise web.HTTPNotFound
        return web.Response(body=self._assets[path], content_type=content_type, charset="utf-8", headers=HEADERS)

    async def _bundle_file(self, request: web.Request) -> web.StreamResponse:
        folder, path = self.bundles.get(request.match_info["name"]), request.match_info["path"]
        if folder is None or not BUNDLE_FILE.fullmatch(path):
            raise web.HTTPNotFound
        file = Path(os.path.realpath(folder / path))
        if not (file.is_relative_to(folder.resolve()) and file.is_file()):
            raise web.HTTPNotFound
        return web.FileResponse(file, headers=HEADERS | {"Content-Type": "application/octet-stream"})


class _SilentLog(logging.Logger):
    """aiohttp logs a traceback for each malformed request, such as https sent to the http port."""

    def __init__(self) -> None:
        super().__init__(__name__)

    def handle(self, record: logging.LogRecord) -> None:
        log.debug(record.getMessage(), exc_info=record.exc_info)


def _refusal(error: Error) -> web.Response:
    fields = {"where": error.where, "cause": error.cause, "remedy": error.remedy}
    return web.json_response(fields, status=400, headers=HEADERS)


def _assets() -> dict[str, bytes]:
    """Addresses mirror the source tree, so that tsc follows the pages' imports of the runtime."""
    pages = (entry for entry in files(f"{__package__}.pages").iterdir() if entry.is_file())
    assets = {f"compiler/devices/browser/pages/{entry.name}": entry.read_bytes() for entry in pages}
    assets |= {f"runtime/{name}": content for name, content in linked_runtime().items()}
    return assets | {f"runtime_js/{name}": content for name, content in runtime_sources().items()}


def _tls_context(options: BrowserOptions) -> ssl.SSLContext | None:
    if options.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(options.tls_cert, options.tls_key)
    except OSError as error:
        remedy = "give a PEM certificate with --tls-cert, and its private key with --tls-key"
        raise Error(f"the certificate cannot be used: {error}", where=str(options.tls_cert), remedy=remedy) from error
    return context


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _reachable_name(host: str) -> str:
    address = _address(host)
    return socket.gethostname() if not host or (address and address.is_unspecified) else host
