from collections import Counter
from dataclasses import replace
from itertools import product
from operator import add

import pytest

from tests.tuning.toys import Flawed, ScriptedDevice, Tiled, doubling_program
from webgpu_compile.compiler.devices.trial_device import DeviceResetError, Job
from webgpu_compile.compiler.ir import expr
from webgpu_compile.compiler.selection.database import read_database
from webgpu_compile.compiler.selection.variants import select_variants
from webgpu_compile.compiler.stages.tune import tune_program
from webgpu_compile.compiler.target import DEFAULT, DESKTOP
from webgpu_compile.compiler.tuning import stopwatch
from webgpu_compile.compiler.tuning.search import Budget
from webgpu_compile.runtime.errors import DeviceError, InputError

BEST = {"tile": 4, "depth": 6, "subgroups": 1}


@pytest.fixture
def database(tmp_path):
    return tmp_path / "tuning.jsonl"


def run(database, sizes=(256,), device=None, budget=None, **keywords):
    program = doubling_program(*sizes, typical={"n": 64})
    return tune_program(program, DEFAULT, database, device or ScriptedDevice(), budget or Budget(600), **keywords)


def screened(database):
    return [record for record in read_database(database) if record.status != "confirmed"]


def test_only_a_candidate_that_matches_the_reference_can_win(use_family, database):
    use_family(Flawed)
    report = run(database)
    assert {record.knobs["flaw"]: record.status for record in screened(database)} == {
        0: "screened",
        1: "wrong",  # one element off
        2: "wrong",  # one element unwritten
        3: "wrong",  # one NaN
        4: "wrong",  # reads scratch that it has not written
        5: "failed",
        6: "screened",
    }
    assert (report.wrong, report.failed) == (4, 1)
    (gain,) = report.gains
    assert (gain.knobs, gain.untuned_microseconds, gain.microseconds) == ({"flaw": 6}, 100, 50)


def test_a_third_of_the_candidates_finds_the_best_despite_a_misleading_rule(use_family, database):
    use_family(Tiled)
    (gain,) = run(database, budget=Budget(600, trials=36)).gains
    assert (gain.tried, gain.candidates, gain.knobs) == (36, 112, BEST)
    assert all(record.knobs["tile"] <= DEFAULT.threads for record in read_database(database))


def test_trials_go_to_the_tasks_that_cost_most(use_family, database):
    use_family(Tiled)
    run(database, sizes=(16, 64, *[24] * 20), budget=Budget(600, trials=60))
    trials = Counter(record.label for record in screened(database))
    assert trials["doubling 24"] > trials["doubling 64"] >= trials["doubling 16"] > 0


def test_a_lucky_first_measurement_does_not_win(use_family, database):
    use_family(Tiled)
    second_best = Tiled.true_microseconds(256, 4, 5, 1)
    luck = iter([0.85] * 3)
    device = ScriptedDevice(lambda us: us * next(luck, 1) if us == second_best else us)
    (gain,) = run(database, device=device, budget=Budget(600, trials=60)).gains
    assert min(screened(database), key=lambda record: record.microseconds).knobs != BEST
    assert gain.knobs == BEST


class Crowded(ScriptedDevice):
    """Among other kernels, the one for 256 elements takes five times as long with any but the untuned tile."""

    def execute(self, job):
        outcome = super().execute(job)
        slow = [
            Tiled.true_microseconds(256, tile, *rest) for tile in (2, 4, 8, 16) for rest in product(range(9), (0, 1))
        ]
        extra = [
            4
            * each.repeats
            * sum(us for us in slow for call in each.calls if f"takes {us} us" in call.shader.code)
            / 1e3
            if {call.grid[0] for call in each.calls} == {256, 200}
            else 0
            for each in job.passes
        ]
        return replace(outcome, pass_ms=tuple(map(add, outcome.pass_ms, extra)))


def test_a_kernel_that_wins_alone_and_loses_in_the_model_is_dropped(use_family, database):
    use_family(Tiled)
    report = run(database, sizes=(256, 200), device=Crowded(), budget=Budget(600, trials_per_task=36))
    assert {gain.label: gain.knobs["tile"] for gain in report.gains} == {"doubling 256": 32, "doubling 200": 4}
    assert any(record.run == "dropped" and record.knobs == BEST for record in read_database(database))


def test_what_no_run_of_the_model_has_borne_out_is_not_built(use_family, database):
    use_family(Tiled)

    def interrupt(progress):
        if progress.trials == 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(database, progress=interrupt)
    untuned, *others = screened(database)
    assert min(record.microseconds for record in others) < 0.8 * untuned.microseconds
    assert select_variants(doubling_program(256), DEFAULT, database)[0][0].knobs == untuned.knobs


def test_an_interrupted_run_resumes_and_repeats_nothing(use_family, database):
    use_family(Tiled)

    def interrupt(progress):
        if progress.trials == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(database, progress=interrupt)
    assert len(screened(database)) == 5
    assert run(database, budget=Budget(600, trials_per_task=12)).trials == 7
    assert len({record.choice for record in screened(database)}) == 12
    before = database.read_bytes()
    assert run(database, budget=Budget(600, trials_per_task=12)).trials == 0
    assert database.read_bytes() == before


def test_no_time_means_no_trial(use_family, database):
    use_family(Tiled)
    assert run(database, budget=Budget(0)).trials == 0


def test_another_model_reuses_the_records_of_a_shared_kernel(use_family, database):
    use_family(Tiled)
    run(database, sizes=(32,), budget=Budget(600, trials_per_task=4))
    report = run(database, sizes=(16, 32), budget=Budget(600, trials_per_task=4))
    assert (report.trials, len(report.gains)) == (4, 2)


def test_shards_split_the_tasks(use_family, tmp_path):
    use_family(Tiled)
    sizes = (8, 16, 24, 32, 40)
    shares = [
        [gain.label for gain in run(tmp_path / f"{i}.jsonl", sizes, None, Budget(600, None, 1), shard=(i, 2)).gains]
        for i in (1, 2)
    ]
    assert shares == [["doubling 40", "doubling 24", "doubling 8"], ["doubling 32", "doubling 16"]]


def test_the_search_goes_on_after_a_candidate_costs_the_device(use_family, database):
    use_family(Flawed)

    class Fragile(ScriptedDevice):
        def execute(self, job):
            if any("takes 2 us" in call.shader.code for each in job.passes for call in each.calls):
                super().execute(Job(release=tuple(self._buffers)))
                raise DeviceResetError("the device was lost")
            return super().execute(job)

    report = run(database, device=Fragile())
    assert (report.failed, report.gains[0].knobs) == (2, {"flaw": 6})


def test_a_dynamic_kernel_is_tuned_at_the_size_asked_for(use_family, database):
    use_family(Tiled)
    run(database, sizes=(expr.symbol("n", 0, 512),), budget=Budget(600, trials=2), at={"n": 40})
    assert {(record.label, record.at["n"]) for record in read_database(database)} == {("doubling 40", 40)}


@pytest.mark.parametrize(
    "at, message", [({"m": 4}, "no dynamic dimension 'm'"), ({"n": 513}, "n cannot be 513\n.* from 0 to 512")]
)
def test_a_wrong_size_is_refused(use_family, database, at, message):
    use_family(Tiled)
    with pytest.raises(InputError, match=message):
        run(database, sizes=(expr.symbol("n", 0, 512),), at=at)


def test_a_device_below_the_target_is_refused(use_family, database):
    use_family(Tiled)
    with pytest.raises(DeviceError, match="below the target's"):
        tune_program(doubling_program(8), DESKTOP, database, ScriptedDevice(), Budget())


def test_a_kernel_too_large_for_the_adapter_stays_untuned(use_family, database, caplog):
    use_family(Tiled)
    assert run(database, sizes=(256, 2**30 + 256)).tasks == 1
    assert "stay untuned: 1" in caplog.text


def test_a_clock_that_falls_while_the_gpu_idles_misleads_nobody(use_family, database, monkeypatch):
    use_family(Tiled)
    monkeypatch.setattr(stopwatch, "WARM_UP_SECONDS", 0.01)

    class Governed(ScriptedDevice):
        """Five times slower from the tenth job after a heavy load."""

        idle_jobs = 10

        def execute(self, job):
            spins = [each.calls[0].grid[0] if "dependent" in each.calls[0].shader.code else 0 for each in job.passes]
            self.idle_jobs = 0 if max(spins, default=0) > 1 else self.idle_jobs + 1
            outcome = super().execute(replace(job, passes=[p for p, s in zip(job.passes, spins, strict=True) if not s]))
            times = [*outcome.pass_ms, *(1.0 for spin in spins if spin)]
            return replace(outcome, pass_ms=tuple(ms * (5 if self.idle_jobs >= 10 else 1) for ms in times))

    device = Governed()
    device.adapter = replace(device.adapter, is_software=False)
    run(database, device=device, budget=Budget(600, trials=24))
    for record in read_database(database):
        assert record.microseconds == pytest.approx(Tiled.true_microseconds(256, **record.knobs), abs=1e-3)
