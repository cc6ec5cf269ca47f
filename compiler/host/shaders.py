"""A bundle's distinct shaders, and their files."""

from __future__ import annotations

import hashlib
import re

from webgpu_compile.runtime.bundle import BindingKind, Shader

from ..kernels.family import Dispatch

_FILE_NAME = re.compile(r"\w+_([0-9a-f]{12})\.wgsl")


class ShaderTable:
    def __init__(self) -> None:
        self.entries: list[Shader] = []
        self.files: dict[str, bytes] = {}
        self._numbers: dict[tuple[str, tuple[str, ...]], int] = {}

    def number(self, dispatch: Dispatch, features: tuple[str, ...]) -> int:
        key = (dispatch.source, features)
        if key not in self._numbers:
            self._numbers[key] = len(self.entries)
            content = dispatch.source.encode()
            sha256 = hashlib.sha256(content).hexdigest()
            path = f"shaders/{re.sub('[^a-z0-9]+', '_', dispatch.name.lower())}_{sha256[:12]}.wgsl"
            bindings: list[BindingKind] = ["read_write" if each.writable else "read" for each in dispatch.bindings]
            if dispatch.uniforms:
                bindings.append("uniform")
            self.entries.append(Shader(path, sha256, tuple(bindings), uniform_bytes(dispatch), features))
            self.files[path] = content
        return self._numbers[key]


def uniform_bytes(dispatch: Dispatch) -> int:
    size = 4 * len(dispatch.uniforms)
    return size + -size % 16


def is_our_shader(name: str, content: bytes) -> bool:
    match = _FILE_NAME.fullmatch(name)
    return match is not None and hashlib.sha256(content).hexdigest().startswith(match[1])
