"""From the graph to the program, with no need of TVM. pipeline.py has the order of the passes."""

from dataclasses import replace

from webgpu_compile.runtime.errors import ModelError

from ..ir.graph import Graph
from ..ir.program import Function, Input, Output, Program, written_storage
from ..notices import warn_of_no_general_form
from ..options import ImportOptions
from ..target import Target
from .compilation import Compilation
from .pipeline import PIPELINE


def lower(
    graph: Graph, name: str, options: ImportOptions, target: Target, stored_elsewhere: frozenset[str] = frozenset()
) -> Program:
    """A program of the one function `name`."""
    compilation = Compilation(name, graph, options, target, stored_elsewhere)
    program = _run(compilation)
    if graph.general is None:
        return program
    function = program.functions[name]
    stored = written_storage(program, function)
    caches = {buffer: stored[buffer] for buffer in function.state_buffers if buffer in stored}
    try:
        quiet = replace(options, dump_ir=None)
        general = _run(Compilation(name, graph.general, quiet, target, stored_elsewhere, caches_like=caches))
    except ModelError as error:
        warn_of_no_general_form(error.cause)
        return program
    if _interface(general.functions[name]) != _interface(function):
        if not options.state:  # whose layout is the usual form's
            warn_of_no_general_form("the types of its inputs or outputs would differ")
        return program
    functions = {name: replace(function, general=replace(general, parameters={}))}
    return replace(program, functions=functions, parameters=program.parameters | general.parameters)


def _run(compilation: Compilation) -> Program:
    for phase in PIPELINE:
        phase.run(compilation)
    return compilation.program


def _interface(function: Function) -> list[object]:
    """What the runtimes know of a function, and so what both of its forms must agree on."""
    tensors: list[Input | Output] = [*function.inputs, *function.outputs]
    states = [[state.buffer for state in function.states], list(function.state_buffers)]
    generation = function.generation and replace(function.generation, inputs=())
    return [[(each.name, each.dtype, each.is_wide) for each in tensors], states, generation]
