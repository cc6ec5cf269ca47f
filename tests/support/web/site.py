"""A static web server on loopback that logs requests, and misbehaves when a test asks it to."""

import itertools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Site:
    """`site.url(folder)` publishes a folder. `site.faults[file name]` is a list of handlers, used up one a request."""

    def __init__(self):
        self.requests = []
        self.faults = {}
        self.headers = {}
        self._folders = {}
        self._numbers = itertools.count()
        handler = type("Handler", (_Handler,), {"site": self})
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def url(self, folder):
        """The folder's address, with a closing slash."""
        folder = Path(folder).resolve()
        if folder not in self._folders:
            self._folders[folder] = f"/{next(self._numbers)}/"
        return self.origin + self._folders[folder]

    def file(self, path):
        for folder, prefix in self._folders.items():
            if path.startswith(prefix):
                return folder / path.removeprefix(prefix)
        return Path(__file__).with_name("absent")

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(SimpleHTTPRequestHandler):
    site: Site

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.site.requests.append(path)
        if path == "/":
            self.answer(b"<!doctype html><link rel=icon href=data:,><body>", content_type="text/html")
        elif faults := self.site.faults.get(Path(path).name):
            faults.pop(0)(self, self.site.file(path).read_bytes())
        else:
            super().do_GET()

    def answer(self, body, status=200, length=None, content_type="application/octet-stream"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body) if length is None else length))
        self.end_headers()
        self.wfile.write(body)

    def translate_path(self, path):
        return str(self.site.file(unquote(urlsplit(path).path)))

    def end_headers(self):
        for name, value in {"Cache-Control": "no-store", **self.site.headers}.items():
            self.send_header(name, value)
        super().end_headers()

    def log_message(self, *_):
        pass
