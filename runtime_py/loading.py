"""Brings functions onto the GPU: their weights are read while their shaders compile."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from .bundle import REBUILD, Function
from .commands import CommandList, Opcode, split_commands
from .errors import BundleError
from .executor import Executor
from .weights import Manifest, upload_weights


def load_function(
    folder: Path, manifest: Manifest, function: Function, prepare: CommandList, executor: Executor
) -> None:
    buffers, entries = executor.buffers, executor.buffers.description.buffers
    missing = {i for i in function.buffers if entries[i].kind == "weight" and i not in buffers.slots}
    shaders = {operands[0] for opcode, operands in split_commands(prepare.commands) if opcode == Opcode.COMPILE}
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        compiling = [pool.submit(buffers.shaders.compile, each) for each in shaders - buffers.shaders.pipelines.keys()]
        targets = {entries[i].name: buffers.create(i, entries[i].size) for i in sorted(missing)}
        if len(targets) < len(missing):
            raise BundleError("two weights have the same name", where="model.json", remedy=REBUILD)
        upload_weights(folder, manifest, buffers.device, targets, executor.memory.staging)
        executor.warm_up()
        wait(compiling)  # so that all which fail give way together
        for each in compiling:
            each.result()
    finally:
        pool.shutdown(cancel_futures=True)
