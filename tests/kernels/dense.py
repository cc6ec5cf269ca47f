"""Kernels over plain arrays, and a short list of settings in which every knob takes every value."""

import numpy as np

from tests.support.plans import run_plan
from webgpu_compile.compiler.ir import expr
from webgpu_compile.compiler.ir.indexing import Lambda, axes_over, flatten
from webgpu_compile.compiler.ir.kinds import OUTPUT_AXES
from webgpu_compile.compiler.ir.program import Kernel, Write
from webgpu_compile.compiler.kernels import registry
from webgpu_compile.compiler.kernels.family import Workload
from webgpu_compile.compiler.target import DEFAULT


class Dense:
    """`reads` maps a hook to (axis names, array). Sizes that `dynamic` names become symbols."""

    def __init__(self, kind, reads, expected, attrs, dynamic=None, reversed_layout=False):
        dynamic = dynamic or {}
        symbols = {size: expr.symbol(name) for name, size in dynamic.items()}
        self.expected, self.buffers, hooks = expected, {}, {}
        order = -1 if reversed_layout else 1
        for number, (hook, (names, array)) in enumerate(reads.items()):
            shape, buffer = [symbols.get(size, size) for size in array.shape], f"in{number}"
            self.buffers[buffer] = np.ascontiguousarray(array.T if reversed_layout else array)

            def element(*index, shape=shape, buffer=buffer, dtype=array.dtype.name):
                return expr.load(buffer, dtype, [flatten(index[::order], shape[::order])])

            hooks[hook] = Lambda.over(dict(zip(names.split(), shape, strict=True)), element)
        dtype = array.dtype.name
        self.buffers["out0"] = np.full(expected.shape, 12345, dtype)
        shape = [symbols.get(size, size) for size in expected.shape]
        axes = axes_over(dict(zip(OUTPUT_AXES[kind], shape, strict=True)))
        writes = {"out": Write(axes, "out0", flatten(axes, shape), expr.result(dtype))}
        self.work = Workload(Kernel(kind, hooks, writes, attrs, dict.fromkeys(self.buffers, dtype)), DEFAULT, dynamic)

    def check(self, *, every_knob=False, but=frozenset(), rtol=1e-4, atol=1e-5):
        """Each family's favourite setting; with `every_knob`, others until each value `but` these has had a turn.

        Returns the values that had one.
        """
        candidates = registry.distinct(registry.rankings_by_class(self.work).values())
        candidates = [each for each in candidates if not but or not _knob_values(each) <= but]
        chosen = list({each.family.name: each for each in reversed(candidates)}.values())
        seen = set().union(*map(_knob_values, chosen))
        while every_knob and (useful := [each for each in candidates if _knob_values(each) - seen - but]):
            chosen.append(max(useful, key=lambda c: (len(_knob_values(c) - seen - but), len(_knob_values(c) - seen))))
            seen |= _knob_values(chosen[-1])
        for candidate in chosen:
            found = run_plan(candidate.plan(self.work), self.buffers, sizes=self.work.sizes)["out0"]
            label = f"{candidate.family.name} {candidate.knobs}"
            np.testing.assert_allclose(found.reshape(self.expected.shape), self.expected, rtol, atol, err_msg=label)
        return seen


def _knob_values(candidate):
    return {(candidate.family.name, *knob) for knob in candidate.knobs.items()}


def all_knob_values(kind):
    families = [each for each in registry.families_for(kind) if "side" not in each.knobs]  # see test_half_products
    return {(each.name, knob, value) for each in families for knob, values in each.knobs.items() for value in values}
