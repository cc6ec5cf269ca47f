"""The JavaScript runtime as a bundle carries it, with TypeScript types for that bundle's model."""

import functools
import json
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import minify_html

from .short_names import shortened

SIGNATURE_FILE = "signature.d.ts"
COMMENT = re.compile(rb"/\*\*(?s:.*?)\*/|(^ *|(?<=[;{,]) )// (?!@ts-).*", re.MULTILINE)
IMPORT = re.compile(rb'^import \{[^}]*\} from "\./([\w-]+\.js)";$', re.MULTILINE)
MODULE_NAME = re.compile(rb'(?<=from "\./)[\w-]+\.js(?=";)')
ENTRY, CORE = "index.js", "core.js"
INTERNAL_TYPES = "formats.d.ts"  # only comments refer to it, and it refers to modules that are joined


def runtime_sources() -> dict[str, bytes]:
    """The files of the npm package, by name."""
    entries = sorted(files("webgpu_compile.runtime_js").iterdir(), key=lambda entry: entry.name)
    return {entry.name: entry.read_bytes() for entry in entries if entry.name.endswith((".js", ".ts", ".json"))}


@functools.cache
def linked_runtime() -> dict[str, bytes]:
    """The package with all that `index.js` imports joined in `core.js`: one request, and fewer bytes once compressed.

    The joined modules share a scope, so their top-level names differ, and they import names as they are.
    """
    sources = {name: code for name, code in runtime_sources().items() if name != INTERNAL_TYPES}
    joined: dict[str, bytes] = {}

    def join_imports_of(name: str) -> None:
        for other in map(bytes.decode, MODULE_NAME.findall(sources[name])):
            if other not in joined:
                join_imports_of(other)
                joined[other] = IMPORT.sub(b"", sources[other])

    def relinked(code: bytes) -> bytes:
        return MODULE_NAME.sub(lambda name: CORE.encode() if name[0].decode() in joined else name[0], code)

    join_imports_of(ENTRY)
    kept = {name: code for name, code in sources.items() if name not in joined} | {CORE: b"".join(joined.values())}
    small = {name: _minified(relinked(code)).decode() for name, code in kept.items() if name.endswith(".js")}
    public = [code.decode() for name, code in kept.items() if name.endswith(".d.ts")]
    small = shortened(small, CORE, COMMENT.sub(b"", kept[CORE]).decode(), public)
    return kept | {name: code.encode() for name, code in small.items()}


def runtime_files(description: Mapping[str, Any]) -> dict[str, bytes]:
    """What `build` writes under runtime/, by path in the bundle. `description` is model.json's content."""
    runtime = linked_runtime() | {SIGNATURE_FILE: _declarations(description["functions"]).encode()}
    return {f"runtime/{name}": code for name, code in runtime.items()}


def _minified(code: bytes) -> bytes:
    """The minifier keeps comments, but visitors need none, and editors find the types in the declarations."""
    page = minify_html.minify(f"<script type=module>{COMMENT.sub(b'', code).decode()}</script>", minify_js=True)
    return page.partition(">")[2].removesuffix("</script>").encode()


def _declarations(functions: Sequence[Mapping[str, Any]]) -> str:
    lines = ["// The inputs and outputs of this bundle, which type `model.run`.", "export type Functions = {"]
    for function in functions:
        lines.append(f"  {_quoted(function['name'])}: {{")
        for side in ("inputs", "outputs"):
            lines.append(f"    {side}: {{")
            for tensor in {tensor["name"]: tensor for tensor in function[side]}.values():
                lines.append(f"      /** Shape: {_quoted(tensor['shape'])} */")
                optional = "?" if tensor.get("isSeed") or tensor.get("default") is not None else ""
                lines.append(f"      {_quoted(tensor['name'])}{optional}: {_quoted(tensor['dtype'])};")
            lines.append("    };")
        lines.append("  };")
    return "\n".join([*lines, "};", ""])


def _quoted(value: object) -> str:
    """JSON in ASCII, which cannot end a line, a string or a comment."""
    return json.dumps(value).replace("*/", "*\\/")
