"""The host program's arithmetic, against Python's."""

import itertools
import math

import numpy as np
import pytest
import wasmtime

from webgpu_compile.compiler.host.arithmetic import TYPES, Body
from webgpu_compile.compiler.host.module import Module
from webgpu_compile.compiler.ir import expr

a, b = expr.symbol("a", None), expr.symbol("b", None)
LARGEST = 2**63 - 1
SMALL = list(itertools.product([-7, -4, -1, 0, 1, 3, 8], repeat=2))


def as_float(index):
    return expr.cast(index, "float32")


def as_index(number):
    return expr.cast(number, "index")


def compiled(term):
    module = Module(buffers=1)
    module.block().complete()
    body = Body(module.symbols)
    body.set(a, "(local.get 0)")
    body.set(b, "(local.get 1)")
    body.add(body.value(term))
    module.add_function(body, f'(export "term") (param i64 i64) (result {TYPES[term.dtype]})')
    store = wasmtime.Store()
    code = wasmtime.Module(store.engine, module.text(traits=0, kernels=0, sized_buffers=1, page_words=64))
    function = wasmtime.Instance(store, code, []).exports(store)["term"]
    return lambda *operands: function(store, *operands)


@pytest.mark.parametrize(
    "term, reference",
    [
        (3 * a * a * b - 2 * b + 5, lambda a, b: 3 * a * a * b - 2 * b + 5),
        (a // b, lambda a, b: a // b if b else 0),
        (a % b, lambda a, b: a % b if b else 0),
        (a / b, lambda a, b: math.trunc(a / b) if b else 0),
        (expr.clamp(a, -2, b), lambda a, b: min(max(a, -2), b)),
        (expr.select((a < b) & expr.ne(a, 0), a, b + 1), lambda a, b: a if a < b and a else b + 1),
        ((a >= b) | expr.eq(a, -4), lambda a, b: a >= b or a == -4),
        (as_index(expr.apply("floor", as_float(a) * 0.6)), lambda a, b: math.floor(np.float32(a) * np.float32(0.6))),
        (as_index(expr.apply("ceil", as_float(a) / 3.0)), lambda a, b: math.ceil(a / 3)),
        (as_index(expr.apply("round", as_float(a) / 2.0)), lambda a, b: round(a / 2)),
        (as_index(as_float(a) / 2.0), lambda a, b: math.trunc(a / 2)),
        (as_index(as_float(a) % 2.5 * 2.0), lambda a, b: a % 2.5 * 2),
        (as_index(expr.cast(a, "bool")) + b, lambda a, b: bool(a) + b),
    ],
    ids=lambda value: "" if callable(value) else repr(value),
)
def test_matches_python(term, reference):
    function = compiled(term)
    assert [function(*pair) for pair in SMALL] == [reference(*pair) for pair in SMALL]


@pytest.mark.parametrize(
    "term, operands, expected",
    [
        (a * b, (2**32, 2**32), LARGEST),  # wrapping would give an empty tensor
        (a * b, (-(2**40), 2**40), -LARGEST),
        (a * b, (2**31, 2**31), 2**62),
        (a - b, (LARGEST, -3), LARGEST),  # a slice to the end, from a negative start
        (a - b, (LARGEST, 3), LARGEST - 3),
        (a // b, (-LARGEST - 1, -1), LARGEST),
        (a % b, (-LARGEST - 1, -1), 0),
        (as_index(as_float(a) / as_float(b)), (0, 0), 0),
        (as_index(as_float(a) / as_float(b)), (1, 0), LARGEST),
    ],
    ids=repr,
)
def test_extremes_saturate_and_never_trap(term, operands, expected):
    assert compiled(term)(*operands) == expected
