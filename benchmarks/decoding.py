"""Time 4-bit language models in a page, beside onnxruntime-web and llama.cpp. The weights are seeded.

\b
  npm install --prefix PEERS onnxruntime-web @wllama/wllama && pip install gguf
  python -m benchmarks.decoding FOLDER [MODEL...] --peers PEERS

Ours runs through `generate`, untuned. onnxruntime-web reads the same ONNX file, and is driven as transformers.js drives
it. llama.cpp has the same architecture in Q4_0, and gives its own timings. Each side gets a new browser.
The side `matrices` is ours with subgroup matrices, which are behind a flag, and so is reported apart.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import queue
import shutil
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from benchmarks.cases import MATRICES_FLAG
from benchmarks.decoder_files import ARCHITECTURES, write_gguf, write_onnx
from webgpu_compile.compiler import compile_model
from webgpu_compile.compiler.devices.browser.programs import running
from webgpu_compile.compiler.devices.browser.session import PROGRAMS

# Ours, but for the two peers in Chromium. "matrices" is Chromium with subgroup matrices, which visitors lack.
SIDES = ("chromium", "onnxruntime-web", "llama.cpp", "matrices", "firefox", "deno")
PEERS = SIDES[1:3]
SCRIPT = Path(__file__).with_name("decoding.js")
_PAGE = b"<script type=module>import { report } from '/decoding.js'; report(location.href)</script>"
Result = dict[str, Any]


def compile_ours(folder: Path, name: str) -> None:
    write_onnx(ARCHITECTURES[name], folder / "model.onnx")
    compile_model(folder / "model.onnx", folder / "dist", state=True, sample="logits", db=folder / "tuning.jsonl")


def prepare(folder: Path, models: tuple[str, ...], sides: tuple[str, ...]) -> None:
    with ProcessPoolExecutor() as pool:
        jobs = []
        for name in models:
            (folder / name).mkdir(parents=True, exist_ok=True)
            jobs.append(pool.submit(compile_ours, folder / name, name))
            if "llama.cpp" in sides:
                jobs.append(pool.submit(write_gguf, ARCHITECTURES[name], folder / name / "model.gguf"))
        for job in jobs:
            job.result()


@contextlib.contextmanager
def serving(folder: Path, peers: Path, results: queue.SimpleQueue[Result], page: bytes = _PAGE) -> Iterator[str]:
    folders = {"model": folder, "peers": peers / "node_modules", "runtime_js": SCRIPT.parents[1] / "runtime_js"}

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            _, first, *rest = path.partition("?")[0].split("/")
            self.directory = str(folders.get(first, SCRIPT.parent))
            return super().translate_path("/".join(rest) or SCRIPT.name)

        def guess_type(self, path: str | os.PathLike[str]) -> str:
            known = {".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm"}
            return known.get(Path(path).suffix, "application/octet-stream")

        def end_headers(self) -> None:
            self.send_header("Cross-Origin-Opener-Policy", "same-origin")  # for a fine clock, and threads
            self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
            self.send_header("Cache-Control", "no-store")
            super().end_headers()

        def do_GET(self) -> None:
            if not self.path.startswith("/?"):
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(page)
            return None

        def do_POST(self) -> None:
            results.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@contextlib.contextmanager
def _in_deno(address: str, folder: Path) -> Iterator[None]:
    runtime = (folder / "dist" / "runtime").resolve().as_uri()
    code = f"await (await import('{SCRIPT.resolve().as_uri()}')).report('{address}', '{runtime}/'); Deno.exit()"
    with subprocess.Popen([shutil.which("deno") or "deno", "eval", "--unstable-webgpu", code]) as process:
        try:
            yield
        finally:
            process.kill()


def measure(folder: Path, peers: Path, side: str, request: dict[str, Any], seconds: float) -> Result:
    """The page reports each figure as it has it, so those before a failure count."""
    results, found = queue.SimpleQueue[Result](), Result()
    with serving(folder, peers, results) as address:
        address += "?" + quote(json.dumps(request | {"side": side if side in PEERS else "ours"}))
        program, flags = PROGRAMS.get(side, PROGRAMS["chromium"]), [MATRICES_FLAG] * (side == "matrices")
        try:
            with _in_deno(address, folder) if side == "deno" else running(program, [*flags, address]):
                while not found.pop("done", False):
                    found |= results.get(timeout=seconds)
        except queue.Empty:
            found["error"] = f"no answer in {seconds:g} s"
        except Exception as error:  # such as a browser that is not installed
            found["error"] = str(error)
    return found


def summary(results: dict[str, dict[str, Result]], short: int, long: int) -> Iterator[str]:
    """Each ratio for each model, and its geometric mean."""

    def figure(of: dict[str, Result], side: str, key: str) -> float:
        return float(of.get(side, {}).get(key, math.nan))

    def against_peers(of: dict[str, Result], key: str, side: str = "chromium") -> float:
        ratios = [figure(of, side, key) / figure(of, peer, key) for peer in PEERS if key in of.get(peer, {})]
        return min((1 / each if key.startswith("prompt") else each for each in ratios), default=math.nan)

    def against_greedy(of: dict[str, Result], side: str, key: str) -> float:
        return figure(of, side, key) / figure(of, "chromium", f"rate_{short}")

    rows = {
        "decoding, times the faster peer": lambda of: against_peers(of, f"rate_{short}"),
        f"prompt of {short}, likewise": lambda of: against_peers(of, f"prompt_ms_{short}"),
        f"prompt of {long}, likewise": lambda of: against_peers(of, f"prompt_ms_{long}"),
        f"prompt of {short}, subgroup matrices": lambda of: against_peers(of, f"prompt_ms_{short}", "matrices"),
        f"prompt of {long}, subgroup matrices": lambda of: against_peers(of, f"prompt_ms_{long}", "matrices"),
        f"rate after {long} / after {short}": lambda of: against_greedy(of, "chromium", f"rate_{long}"),
        "top-k and top-p / greedy": lambda of: against_greedy(of, "chromium", "rate_sampled"),
        "Firefox / Chromium": lambda of: against_greedy(of, "firefox", f"rate_{short}"),
        "Deno / Chromium": lambda of: against_greedy(of, "deno", f"rate_{short}"),
        "memory / weights and a float16 cache": lambda of: figure(of, "chromium", "memory_ratio"),
    }
    for title, ratio in rows.items():
        values = [ratio(of) for of in results.values()]
        mean = math.prod(values) ** (1 / len(values))
        yield f"{title:38}{''.join(f'{each:7.2f}' for each in values)}  mean {mean:.2f}"


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("models", nargs=-1, type=click.Choice(list(ARCHITECTURES)))
@click.option("--peers", type=click.Path(path_type=Path), default=".", help="Where npm installed them.")
@click.option("--side", "sides", multiple=True, type=click.Choice(SIDES), default=SIDES)
@click.option("--only", type=click.Choice(["prepare", "measure"]))
@click.option("--prompts", type=(int, int), default=(128, 2048), help="The lengths of the short one and the long one.")
@click.option("--steps", default=128, help="Tokens to decode after the first. The peers get a quarter as many.")
@click.option("--rounds", default=5, help="After warming up. An odd number has a true median.")
@click.option("--patience", default=60.0, help="Seconds to wait for a figure.")
def main(
    folder: Path,
    models: tuple[str, ...],
    peers: Path,
    sides: tuple[str, ...],
    only: str | None,
    prompts: tuple[int, int],
    steps: int,
    rounds: int,
    patience: float,
) -> None:
    models = models or ("smollm2-135m", "llama-3.2-1b")
    if only != "measure":
        prepare(folder, models, sides)
    if only == "prepare":
        return
    results: dict[str, dict[str, Result]] = {name: {} for name in models}
    for side in sides:
        for name in models:
            a, count = ARCHITECTURES[name], max(steps // 4, 2) if side in PEERS else steps
            lengths = prompts if side in SIDES[:4] else prompts[:1]
            request = {**asdict(a), "prompts": lengths, "steps": count, "rounds": rounds}
            found = results[name][side] = measure(folder / name, peers, side, request, patience)
            if "memory" in found:
                cache = 4 * a.layers * a.key_heads * a.depth * (lengths[-1] + steps)
                needed = (folder / name / "model.onnx.data").stat().st_size + cache
                found["memory_ratio"] = sum(found["memory"].values()) / needed
            shown = (f"{key}={f'{value:.4g}' if isinstance(value, float) else value}" for key, value in found.items())
            print(name, f"{side}:", *shown, flush=True)
            (folder / "results.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
    print(*summary(results, *prompts), sep="\n")


if __name__ == "__main__":
    main()
