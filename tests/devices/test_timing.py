import numpy as np
import pytest

from webgpu_compile.compiler.devices.timing import Timing, agrees_with_plain_run, time_runs, typical_run
from webgpu_compile.runtime.profiling import DispatchTime


def test_a_timing_has_the_median_and_the_deciles():
    assert Timing.of([float(ms) for ms in reversed(range(101))]) == Timing(50, 10, 90, 101)


def test_the_warm_up_is_not_timed():
    calls = []
    assert (time_runs(lambda: calls.append(1), seconds=0).runs, len(calls)) == (3, 4)


@pytest.mark.parametrize("special", [np.nan, -np.inf])
def test_a_value_that_is_not_finite_neither_fails_a_replay_nor_excuses_it(special):
    plain = {"y": np.array([special, 1.0])}
    assert agrees_with_plain_run(plain, plain)
    assert not agrees_with_plain_run({"y": np.array([special, 2.0])}, plain)


def test_a_profile_leaves_out_runs_that_took_another_branch():
    def run(launches, ns):
        return [DispatchTime(launch, 0, (1, 1, 1), 0, ns) for launch in launches]

    runs = iter([run([0, 1], 10), run([0], 99), run([0, 2], 99), *[run([0, 1], 20)] * 4])
    assert [(each.launch, each.end_ns) for each in typical_run(lambda: next(runs), 60)] == [(0, 20), (1, 40)]
