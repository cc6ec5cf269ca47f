"""What the user asks of the stages: their flags, and the keywords of `compile_model`."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from webgpu_compile.runtime.errors import InputError, suggest

Precision = Literal["f32", "f16"]
Quantization = Literal["q8", "q4"]
Encoding = Literal["raw", "f32-to-bf16"]


class UsageError(InputError):
    """Options that do not go together."""


@dataclass(frozen=True)
class WhisperTokens:
    """The tokens that Whisper's rules speak of. Timestamps are all those after `no_timestamps`."""

    start: int
    end: int
    no_timestamps: int
    transcribe: int
    languages: tuple[int, ...]  # none if it knows only English, and so has no task either
    suppressed: tuple[int, ...]
    suppressed_first: tuple[int, ...]
    latest_start: int  # of the first timestamp, counted from that of 0 s


@dataclass(frozen=True)
class ImportOptions:
    """Names are the model's own. The front end refuses one that the model lacks, and suggests the nearest."""

    dims: dict[str, int | tuple[int, int]] = field(default_factory=dict)  # a fixed size, or an inclusive range
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    consts: dict[str, Any] = field(default_factory=dict)  # numpy arrays, for the inputs that become constants
    keep_outputs: tuple[str, ...] = ()  # any values of the main graph; none means the model's own outputs
    params: Path | None = None  # a Relax module's detached weights
    precision: Precision = "f32"
    quantize: Quantization | None = None
    compute: Precision | None = None  # None follows the model's own types
    keep_f32: tuple[str, ...] = ()  # nodes that stay in float32, by name, wildcard or operator
    dump_ir: Path | None = None
    state: bool = False  # key-value caches stay on the GPU
    sample: str | None = None  # the output of logits that a drawn token replaces
    stop_tokens: tuple[int, ...] = ()  # where `generate` stops unless it is told others
    context: int | None = None  # the most tokens that the model was made for, where its graph does not tell
    float64_as_float32: bool = False
    # What only a repository's other files tell.
    first_step: Path | None = None  # the decoder with no past that goes with this one
    whisper: WhisperTokens | None = None

    def dump(self, phase: str, text: str) -> None:
        """Keep a phase's text in the `dump_ir` folder, numbered in order. Check `dump_ir` before making costly text."""
        if self.dump_ir is not None:
            self.dump_ir.mkdir(parents=True, exist_ok=True)
            earlier = sorted(self.dump_ir.glob("[0-9][0-9]-*.txt"))
            same_phase = [path for path in earlier if path.name[3:] == f"{phase}.txt"]
            path = same_phase[0] if same_phase else self.dump_ir / f"{len(earlier):02}-{phase}.txt"
            path.write_text(text, encoding="utf-8")


def require_dimensions(at: Iterable[str], dynamic: Collection[str]) -> None:
    """Refuse an `--at` that names none of the model's `dynamic` dimensions."""
    for name in at:
        if name not in dynamic:
            raise InputError(f"the model has no dynamic dimension {name!r}", remedy=suggest("dimension", name, dynamic))
