"""Bundles at the limits of a device: WebGPU's guaranteed ones, or a binding so small that tests are quick."""

import json
from collections import Counter

import pytest

from webgpu_compile.compiler import compile_model, target
from webgpu_compile.compiler.tools.tensors.sample_sizes import SizeFinder
from webgpu_compile.runtime.bundle import DEFAULT_LIMITS, read_description
from webgpu_compile.runtime.commands import Opcode, split_commands

SMALL_BINDING = 1 << 16  # bytes


def small_bundle(source, folder, **keywords):
    """Compiled for bindings of SMALL_BINDING, and kept to those though the adapter has larger ones."""
    small = target.Target("small", DEFAULT_LIMITS | {"maxStorageBufferBindingSize": SMALL_BINDING})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(target, "DEFAULT", small)
        return kept_to_its_target(compile_model(source, folder / "dist", db=folder / "none.jsonl", **keywords))


def kept_to_its_target(bundle):
    description = json.loads((bundle / "model.json").read_text("utf-8"))
    (bundle / "model.json").write_text(json.dumps(description | {"unbounded": False}), "utf-8")
    return bundle


def assert_keeps_the_guaranteed_limits(bundle, read=b"", **sizes):
    """Every buffer fits a binding, and every command stays inside its buffers. `read` answers a read-back."""
    description = read_description(bundle)
    assert description.limits == DEFAULT_LIMITS
    host = SizeFinder(bundle, description, description.function(None))
    lists = [host.prepare(0), host.first_list(host.find(sizes))]
    while not lists[-1].is_last:
        lists.append(host.resume(read))
    held = Counter({index: buffer.size for index, buffer in enumerate(description.buffers)})
    for each in lists:
        held |= Counter(dict(enumerate(each.sizes)))
    assert max(held.values()) <= DEFAULT_LIMITS["maxStorageBufferBindingSize"]
    commands = [command for each in lists for command in split_commands(each.commands)]
    for opcode, operands in commands:
        if opcode == Opcode.DISPATCH:
            bindings = list(zip(operands[6::3], operands[7::3], strict=True))
            assert len(bindings) <= DEFAULT_LIMITS["maxStorageBuffersPerShaderStage"]
            assert all(offset % 256 == 0 and offset < held[buffer] for buffer, offset in bindings)
        elif opcode == Opcode.COPY:
            source, start, target, place, size = operands
            assert start + size <= held[source]
            assert place + size <= held[target]
    assert any(opcode == Opcode.OUTPUT for opcode, _ in commands)
