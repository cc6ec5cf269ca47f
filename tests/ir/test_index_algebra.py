"""Simplified indices, against Python's own integers."""

import itertools
import operator
import random

import pytest

from webgpu_compile.compiler.ir import codec, expr
from webgpu_compile.compiler.ir.bounds import interval
from webgpu_compile.compiler.ir.evaluate import evaluate
from webgpu_compile.compiler.ir.indexing import Lambda, axes_over, flatten, reshape_index, unflatten
from webgpu_compile.compiler.ir.rewrite import rewrite, substitute

B, S, P = (expr.symbol(name) for name in "BSP")
SHIFT = expr.symbol("shift", low=None)
AXES = axes_over({"i": 12, "j": S, "k": 4 * S * B})
OPERATIONS = [
    (operator.add, operator.add),
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (expr.minimum, min),
    (expr.maximum, max),
    (lambda a, b: expr.select(a < b, a + 1, b), lambda a, b: a + 1 if a < b else b),
    (lambda a, b: expr.select(expr.eq(a, b), 7, a), lambda a, b: 7 if a == b else a),
]
SCALINGS = [operator.mul, operator.mul, operator.floordiv, operator.mod]


def random_index(rng, depth):
    """An expression, and the function that it stands for."""
    if depth == 0:
        leaf = rng.choice([*AXES, *AXES, B, S, P, SHIFT, rng.randint(-3, 9)])
        return leaf, lambda at: at.get(leaf, leaf)
    left, f = random_index(rng, depth - 1)
    if rng.random() < 0.6:
        scaling, by = rng.choice(SCALINGS), rng.choice([2, 3, 4, 8, 12, 24, -2, S, 4 * S, S * B, S + P])
        return scaling(left, by), lambda at: scaling(f(at), substitute(by, at))
    (symbolic, plain), (right, g) = rng.choice(OPERATIONS), random_index(rng, rng.randrange(depth))
    return symbolic(left, right), lambda at: plain(f(at), g(at))


@pytest.mark.parametrize("seed", range(4))
def test_simplification_keeps_values_within_their_bounds(seed):
    rng = random.Random(seed)
    for _ in range(300):
        term, function = random_index(rng, rng.randint(1, 5))
        low, high = interval(term)
        for _ in range(4):
            at = {B: rng.randint(1, 3), S: rng.randint(1, 7), P: rng.randint(0, 4), SHIFT: rng.randint(-9, 9)}
            sizes = {symbol.name: value for symbol, value in at.items()}
            position = {
                axis: rng.choice([0, last := evaluate(axis.extent, sizes) - 1, rng.randint(0, last)]) for axis in AXES
            }
            wanted = function(at | position)
            assert evaluate(substitute(term, position), sizes) == wanted, (term, at, position)
            assert low <= wanted <= high, (term, at, position)


@pytest.mark.parametrize("shape", [(2, 3, 4), (B, S, 12, 32), (B, 3, S + P, 8), (1, S, 1)])
def test_a_reshape_there_and_back_leaves_no_division(shape):
    offset = expr.axis("offset", expr.product(shape))
    assert flatten(unflatten(offset, shape), shape) is offset
    index = tuple(0 if axis.extent == 1 else axis for axis in axes_over(shape))
    assert unflatten(flatten(index, shape), shape) == index


def test_reshape_index_is_row_major():
    for flat, index in enumerate(itertools.product(range(2), range(1), range(6), range(2))):
        assert reshape_index(index, (2, 1, 6, 2), (4, 3, 2, 1)) == (flat // 6, flat // 2 % 3, flat % 2, 0)


def test_lanes_share_their_condition():
    group = expr.axis("group", 48)
    assert len({4 * group + lane < 64 for lane in range(4)}) == 1


def test_a_reduction_moved_under_another_keeps_its_own_axis():
    row_sum = Lambda.over([3], lambda i: expr.reduce("sum", [3], lambda k: expr.load("x", "float32", [i, k])))
    assert str(expr.reduce("max", [3], row_sum)) == "max(sum(x[r1_0, r0_0] for r0_0 < 3) for r1_0 < 3)"


def test_a_rule_meets_each_load_once():
    x, y = (expr.load(name, "float32", [0]) for name in "xy")

    def shifted(node):
        return expr.load("z", "float32", [node.args[0] + 1]) if node.op == "load" else node

    assert str(rewrite(expr.select(S < P, x, y), rule=shifted)) == "z[1]"


def test_the_codec_returns_the_same_nodes():
    function = Lambda.over([S], lambda i: expr.checked(expr.load("x", "float32", [i // 2]) * -0.0, i < P, 0))
    assert codec.loads(codec.dumps({"f": function})) == {"f": function}
