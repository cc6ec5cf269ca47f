"""The JavaScript runtime as a bundle carries it, with TypeScript types for that bundle's model."""

import json
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

SIGNATURE_FILE = "signature.d.ts"
JSDOC = re.compile(rb" */\*\*.*?\*/", re.DOTALL)
INDENT_OR_COMMENT = re.compile(rb"^ *(// (?!@ts-).*)?", re.MULTILINE)


def runtime_sources() -> dict[str, bytes]:
    """The files of the npm package, by name."""
    entries = sorted(files("webgpu_compile.runtime_js").iterdir(), key=lambda entry: entry.name)
    return {entry.name: entry.read_bytes() for entry in entries if entry.name.endswith((".js", ".ts", ".json"))}


def runtime_files(description: Mapping[str, Any]) -> dict[str, bytes]:
    """What `build` writes under runtime/, by path in the bundle. `description` is model.json's content."""
    sources = runtime_sources() | {SIGNATURE_FILE: _declarations(description["functions"]).encode()}
    return {f"runtime/{name}": _shortened(code) if name.endswith(".js") else code for name, code in sources.items()}


def _shortened(code: bytes) -> bytes:
    """Visitors need no types or comments, and editors use the declarations. Line numbers stay those of the source."""
    return INDENT_OR_COMMENT.sub(b"", JSDOC.sub(lambda comment: b"\n" * comment[0].count(b"\n"), code))


def _declarations(functions: Sequence[Mapping[str, Any]]) -> str:
    lines = ["// The inputs and outputs of this bundle, which type `model.run`.", "export type Functions = {"]
    for function in functions:
        lines.append(f"  {_quoted(function['name'])}: {{")
        for side in ("inputs", "outputs"):
            lines.append(f"    {side}: {{")
            for tensor in {tensor["name"]: tensor for tensor in function[side]}.values():
                lines.append(f"      /** Shape: {_quoted(tensor['shape'])} */")
                optional = "?" if tensor.get("isSeed") else ""
                lines.append(f"      {_quoted(tensor['name'])}{optional}: {_quoted(tensor['dtype'])};")
            lines.append("    };")
        lines.append("  };")
    return "\n".join([*lines, "};", ""])


def _quoted(value: object) -> str:
    """JSON in ASCII, which cannot end a line, a string or a comment."""
    return json.dumps(value).replace("*/", "*\\/")
