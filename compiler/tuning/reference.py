"""The kernel whose output a candidate must match."""

from __future__ import annotations

import math

from ..ir.expr import Term, wrap
from ..ir.kinds import DEFINITIONS
from ..kernels import registry
from ..kernels.family import Workload
from ..kernels.registry import Candidate

LONGEST_THREAD = 2**15  # loop steps; lavapipe silently ends a thread's loops after 65,535
MOST_STEPS_ON_A_GPU = 2**35  # about a second on a laptop, whose watchdog allows two
MOST_STEPS_IN_SOFTWARE = 2**29


def choose_reference(work: Workload, is_software: bool) -> Candidate:
    """The kind's plain kernel. Where that would take seconds, the portable kernel that runs without tuning."""
    kernel = work.kernel
    if kernel.kind in DEFINITIONS:
        steps = _loop_steps(work, DEFINITIONS[kernel.kind](kernel, *kernel.writes["out"].axes))
        most = MOST_STEPS_IN_SOFTWARE if is_software else MOST_STEPS_ON_A_GPU
        if steps > LONGEST_THREAD or steps * math.prod(work.shape("out")) > most:
            return next(candidate for candidate in registry.candidates(work) if not candidate.features)
    return registry.reference(work)


def _loop_steps(work: Workload, term: Term) -> int:
    steps, seen, stack = 0, set(), [wrap(term)]
    while stack:
        node = stack.pop()
        if node in seen:
            continue
        seen.add(node)
        if node.op == "reduce":
            body, *axes = node.args
            steps += math.prod(work.size(axis.extent) for axis in axes) * (1 + _loop_steps(work, body))
        else:
            stack += node.args
    return steps
