"""The time and peak memory of `import build export-params`, of skipping it, and of `--help`. Needs a POSIX system.

python benchmarks/compile_cost.py [MODEL.onnx]...
"""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download

PUBLISHED = {
    ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"): [],
    ("Xenova/whisper-tiny", "onnx/encoder_model.onnx"): ["--keep-output", "last_hidden_state"],
}
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def measure(*arguments: str) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU time and peak gigabytes of one command."""
    command = [sys.executable, "-m", "webgpu_compile.cli", *arguments]
    silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ, file_actions=silence), 0)
    if status:
        sys.exit(f"failed: {' '.join(arguments)}")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * RSS_UNIT / 1e9


def main(paths: list[str]) -> None:
    models = [(repo, [hf_hub_download(repo, file), *flags]) for (repo, file), flags in PUBLISHED.items()]
    models += [(Path(path).stem, [path]) for path in paths]
    print("| Model | Seconds | CPU seconds | Peak GB | Seconds when skipped |\n|---|---|---|---|---|")
    for name, model in models:
        with tempfile.TemporaryDirectory() as folder:
            chain = [
                "-o",
                f"{folder}/dist",
                "--db",
                f"{folder}/tuning.jsonl",
                "import",
                *model,
                "build",
                "export-params",
            ]
            (seconds, cpu, peak), (skipped, _, _) = measure(*chain), measure(*chain)
        print(f"| {name} | {seconds:.1f} | {cpu:.1f} | {peak:.2f} | {skipped:.2f} |", flush=True)
    print(f"\n--help: {statistics.median(measure('--help')[0] for _ in range(9)):.2f} s")


if __name__ == "__main__":
    main(sys.argv[1:])
