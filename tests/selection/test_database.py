import contextlib
import signal
import subprocess
import sys
import threading
from pathlib import Path

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.tuning.toys import record
from webgpu_compile.compiler.selection.database import open_database, rank, read_database
from webgpu_compile.runtime.errors import BundleError

FIRST, SECOND = record(microseconds=1.5), record(microseconds=2.5, knobs={"tile": 8})
ONE, TWO = (msgspec.json.encode(each) for each in (FIRST, SECOND))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tuning.jsonl"


def test_version_1_is_still_read(caplog):
    records = read_database(Path(__file__).parents[1] / "fixtures/version1/tuning.jsonl")
    assert [each.status for each in records] == ["screened", "confirmed", "wrong", "failed"]
    assert records[0].at == {"length": 128}
    assert rank(records[:2])[0] == (("tiled_matmul", (("tile_m", 32), ("tile_n", 32))), 12.25)
    assert not caplog.text


@pytest.mark.parametrize(
    "content, expected, warning",
    [
        (b"", [], ""),
        (b"\xef\xbb\xbf" + ONE + b"\r\n\r\n  \r\n" + TWO, [FIRST, SECOND], ""),
        (ONE + b"\n" + TWO[:-9], [FIRST], "line 2: cut off"),
        (ONE[:5], [], "line 1: cut off"),
        (ONE[:40] + TWO + b"\n", [SECOND], "line 1: cut off"),  # `cat` of a cut-off file and another
        (ONE + b"\n<<<<<<< HEAD\n\xff\n" + TWO, [FIRST, SECOND], "line 2 and 1 more"),
        (ONE.replace(b"1.5", b"-1") + b"\n" + TWO, [SECOND], "line 1"),
        (ONE.replace(b"acme/one", b"a*/b") + b"\n" + TWO, [SECOND], "line 1"),
        (b'{"version":2,"new":[]}\n' + TWO, [SECOND], "1 record: their format is newer"),
    ],
)
def test_a_bad_line_costs_only_itself(path, caplog, content, expected, warning):
    path.write_bytes(content)
    assert read_database(path) == expected
    assert warning in caplog.text if warning else not caplog.text
    with open_database(path) as (_, append):
        append(FIRST)
    assert read_database(path) == [*expected, FIRST]


@pytest.mark.parametrize("content", [b"\x08\x09\x12\x07pytorch", b"my notes\n", b'{"name": "x"}\n'])
def test_another_kind_of_file_is_refused_and_left_alone(path, content):
    path.write_bytes(content)
    with pytest.raises(BundleError, match="not a tuning database"), open_database(path):
        pass
    assert path.read_bytes() == content


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(start=st.integers(0, len(ONE)), length=st.integers(0, 8), junk=st.binary(max_size=8))
@example(start=0, length=0, junk=b"\xff\xfe")  # not the mark of a file in UTF-16
def test_damage_never_reaches_another_line(tmp_path_factory, start, length, junk):
    path = tmp_path_factory.getbasetemp() / "damaged.jsonl"
    path.write_bytes(ONE[:start] + junk + ONE[start + length :] + b"\n" + TWO)
    assert read_database(path)[-1] == SECOND


@pytest.mark.parametrize(
    "trials, tiles",
    [
        ([(1, "screened", 2), (2, "screened", 1)], [2, 1]),
        ([(1, "screened", 1), (1, "confirmed", 3), (2, "confirmed", 2), (4, "screened", 0.5)], [2, 1, 4]),
        ([(1, "confirmed", 1), (1, "wrong", 0), (2, "screened", 2), (4, "failed", 0)], [2]),
        ([(1, "confirmed", 1), (1, "confirmed", 5), (1, "confirmed", 6), (2, "confirmed", 4)], [2, 1]),
    ],
)
def test_ranking(trials, tiles):
    records = [record(microseconds=us, status=status, knobs={"tile": tile}) for tile, status, us in trials]
    for ordered in (records, records[::-1]):
        assert [dict(knobs)["tile"] for (_, knobs), _ in rank(ordered)] == tiles


WRITER = f"""
import sys, pathlib, msgspec
from webgpu_compile.compiler.selection.database import Record, open_database
with open_database(pathlib.Path(sys.argv[1])) as (_, append):
    append(msgspec.json.decode({ONE!r}, type=Record))
    print(flush=True)
    sys.stdin.read()
"""


def test_a_reader_waits_for_a_writer_whose_death_loses_nothing(path):
    seen = []
    reader = threading.Thread(target=lambda: seen.append(read_database(path)))
    with contextlib.ExitStack() as stack:
        command = [sys.executable, "-c", WRITER, str(path)]
        writer = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        writer.stdout.readline()
        reader.start()
        reader.join(0.3)
        assert not seen
        writer.send_signal(signal.SIGKILL)
    reader.join()
    assert seen == [[FIRST]]
