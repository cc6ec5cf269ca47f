import json
from pathlib import Path

import pytest

from tests.support import run_cli
from tests.support.samples import layers, save


def test_a_chain_runs_through_the_kernels_that_were_measured(folder):
    chain = [
        "import",
        save(layers()),
        "tune",
        "--max-trials-per-task",
        "3",
        "--at",
        "batch=8",
        "build",
        "export-params",
    ]
    reports = run_cli("--json", *chain, "run", "--at", "batch=8", "--check").reports
    tuning = reports[1]
    assert (tuning["sizes"], tuning["trials"], tuning["wrong"], tuning["failed"]) == ({"batch": 8}, 6, 0, 0)
    assert Path("dist.work/tune.done").exists()
    assert reports[2]["tuned"] == 2

    winners = sorted(sorted(gain["knobs"].items()) for gain in tuning["gains"])
    (bench,) = run_cli("--json", "bench", "--time", "0", "--at", "batch=8", "--profile").reports
    assert sorted(sorted(row["knobs"].items()) for row in bench["kernels"] if row["tuned"]) == winners

    again = run_cli("tune", "--max-trials-per-task", "3", "--at", "batch=8")
    assert "0 new trials; 2 of 2 kernels measured" in again.stdout
    assert all(json.loads(line)["version"] == 1 for line in Path("tuning.jsonl").read_text().splitlines())


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1", "a/b", "1/0"])
def test_a_wrong_shard_is_a_usage_error(folder, shard):
    assert "I from 1 to N" in run_cli("tune", "--shard", shard, status=2).stderr


def test_tuning_before_import_names_the_missing_step(folder):
    assert "import MODEL" in run_cli("tune", status=1).stderr
    assert not Path("tuning.jsonl").exists()
