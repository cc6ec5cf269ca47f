"""WGSL promises no size of subgroup, no full ones, and no order of their threads in the workgroup."""

import dataclasses
import re

import numpy as np
import pytest

from tests.kernels.test_attention import attention
from tests.kernels.test_rows import norm, normal, softmax
from tests.support.plans import run_plan
from webgpu_compile.compiler.kernels import registry


def check(dense, family, knobs, rewrite=lambda source: source):
    plan = registry.families()[family].plan(dense.work, knobs)
    dispatches = tuple(dataclasses.replace(each, source=rewrite(each.source)) for each in plan.dispatches)
    found = run_plan(dataclasses.replace(plan, dispatches=dispatches), dense.buffers)["out0"]
    np.testing.assert_allclose(found, dense.expected, 1e-4, 5e-5)


def scattered(source):
    """As on a driver whose subgroups hold threads from all over the workgroup. Its size is a power of two."""
    (threads,) = re.findall(r"@workgroup_size\((\d+)\)", source)
    opening = f"\\1place\\2\n  let thread = (place * 13u + 5u) % {threads}u;"
    changed, count = re.subn(r"(?s)(local_invocation_index\) )thread(.*?\n\) \{)", opening, source)
    assert count == 1
    return changed


@pytest.mark.parametrize(("threads", "team", "splits"), [(30, 4, 1), (29, 2, 2)])
def test_attention_in_a_subgroup_that_ends_within_a_team(threads, team, splits):
    dense = attention(1, 2, 65, 40, 10, bias=-np.inf, zero_masked_rows=True)
    check(dense, "attention_in_teams", {"threads": threads, "team": team, "splits": splits})


def test_attention_in_scattered_subgroups():
    check(attention(1, 1, 70, 40, 10), "attention_in_teams", {"threads": 64, "team": 4, "splits": 1}, scattered)


@pytest.mark.parametrize("team", [4, 32])
@pytest.mark.parametrize("kernel", [softmax, norm])
def test_rows_in_scattered_subgroups_that_are_far_from_full(kernel, team):
    def rewrite(source):
        """Such a driver may give the largest size, however few threads it puts together."""
        return re.sub(r"(?<!builtin\()\bsubgroup_size\b(?!:)", "128u", scattered(source))

    check(kernel(normal(5, 150)), "row_normalize", {"team": team, "subgroups": 1}, rewrite)
