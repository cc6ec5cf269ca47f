"""Every one of ONNX's node tests passes, but for the refusals that docs/operators.md lists."""

import dataclasses

import pytest

from tests.conformance.cases import judge, node_cases
from tests.conformance.report import MARKER, PAGE, recorded_refusals, tables
from tests.support import reference

SHARDS = 16  # onnx takes seconds to make its cases, so they are not made while pytest collects
PROMISED = 1200


@pytest.mark.parametrize("shard", range(SHARDS))
def test_no_case_regresses(shard, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", reference.SCRATCH)
    refused = recorded_refusals()
    verdicts = {name: judge(case) for name, case in list(node_cases().items())[shard::SHARDS]}
    changed = {
        name: verdict
        for name, verdict in verdicts.items()
        if verdict.outcome != ("refused" if name in refused else "passed")
    }
    assert not changed, "if a refused case now passes, record it with `make conformance`"


def test_the_operator_table_is_current():
    assert PAGE.read_text().partition(MARKER)[2] == tables(recorded_refusals()), "run `make conformance`"
    assert len(node_cases()) - len(recorded_refusals()) >= PROMISED


@pytest.mark.parametrize("name", ["test_relu", "test_argmax_keepdims_example"])
def test_a_wrong_answer_is_noticed(name):
    case = node_cases()[name]
    ((inputs, (expected,)),) = case.data_sets
    assert judge(dataclasses.replace(case, data_sets=[(inputs, [expected + 1])])).outcome == "wrong"
