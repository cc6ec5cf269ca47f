import hashlib
import json
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from webgpu_compile.compiler.bundle.weights import export_params
from webgpu_compile.compiler.ir import recipes
from webgpu_compile.compiler.ir.parameter_sizes import weights_digest
from webgpu_compile.compiler.ir.program import Parameter
from webgpu_compile.compiler.sources.stored import store_array
from webgpu_compile.runtime.errors import Error, ModelError

RNG = np.random.default_rng(0)
SMALL, LARGE = RNG.normal(size=(30, 21)).astype(np.float32), RNG.normal(size=700_001).astype(np.float32)


def export(folder, arrays, **keywords):
    """`arrays` maps a name to an array and its storage."""
    parameters, sources = {}, {}
    for name, (array, storage) in arrays.items():
        recipe, needed = store_array(np.asarray(array), folder.parent / "spill", name)
        parameters[name] = Parameter(recipe, storage)
        sources |= needed
    return export_params(parameters, sources, folder, **keywords)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("encoding, stored", [("raw", np.float32), ("f32-to-bf16", ml_dtypes.bfloat16)])
def test_both_of_tvms_readers_load_the_shards(encoding, stored, tmp_path):
    import tvm
    from tvm.contrib import tvmjs

    arrays = {
        "odd": (np.int8([-1, 2, 3]), "int8"),
        "small": (SMALL, "float32"),
        "nibbles": (np.array([1, -2, 7], "int4"), "int4"),
        "large": (LARGE, "float32"),
        "half": (SMALL, "float16"),
        "ids": (np.int64([-(2**31), 5]), "int32"),
        "flags": ([True, False], "int32"),
    }
    export(tmp_path / "dist", arrays, encoding=encoding, shard_mb=1)
    pieces = np.split(LARGE, np.arange(0, LARGE.size, 2**20 // np.dtype(stored).itemsize)[1:])
    expected = {
        "odd": np.int8([-1, 2, 3]),
        "small": SMALL.astype(stored).astype(np.float32),
        "nibbles": np.uint8([0xE1, 0x07]),
        **{f"large.{number}": piece.astype(stored).astype(np.float32) for number, piece in enumerate(pieces)},
        "half": SMALL.astype(np.float16),
        "ids": np.int32([-(2**31), 5]),
        "flags": np.int32([1, 0]),
    }
    loaded, _ = tvmjs.load_tensor_cache(str(tmp_path / "dist"), tvm.cpu())
    tvm.get_global_func("vm.builtin.tensor_cache.clear")()
    tvm.get_global_func("vm.builtin.tensor_cache.load")(str(tmp_path / "dist"), 1, 0)
    assert list(loaded) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(loaded[name].numpy(), array, strict=True)
        np.testing.assert_array_equal(tvm.get_global_func("vm.builtin.tensor_cache.get")(name).numpy(), array)


@pytest.mark.parametrize("encoding, offsets", [("raw", [0, 2**20, 2**21]), ("f32-to-bf16", [0, 2**21])])
def test_the_manifest_describes_its_shards(encoding, offsets, tmp_path):
    report = export(tmp_path / "dist", {"w": (LARGE, "float32")}, encoding=encoding, shard_mb=1)
    files = contents(tmp_path / "dist")
    assert files["ndarray-cache.json"] == files["tensor-cache.json"]
    shards = json.loads(files["ndarray-cache.json"])["records"]
    assert [record["tensorOffset"] for shard in shards for record in shard["records"]] == offsets
    for shard in shards:
        data = files[shard["dataPath"]]
        assert shard["nbytes"] == len(data) <= 2**20
        assert (shard["md5sum"], shard["sha256"]) == (hashlib.md5(data).hexdigest(), hashlib.sha256(data).hexdigest())
    assert report.bytes == sum(shard["nbytes"] for shard in shards)


def test_bf16_keeps_a_mask_finite(tmp_path):
    mask = np.float32([np.finfo(np.float32).min, -np.inf, np.nan])
    export(tmp_path / "dist", {"mask": (mask, "float32")}, encoding="f32-to-bf16")
    stored = np.fromfile(tmp_path / "dist/params_shard_0.bin", ml_dtypes.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(stored, [float(ml_dtypes.finfo(ml_dtypes.bfloat16).min), -np.inf, np.nan])


@pytest.mark.parametrize("array, storage, message", [
    (np.full(5000, 2**31), "int32", "weight 'w': it holds 2147483648, which int32 cannot"),
    (np.uint64([2**32]), "uint32", "it holds 4294967296"),
    (np.float64([1e39]), "float32", r"it holds 1e\+39"),
    (np.float32([-70000]), "float16", "it holds -70000"),
    (np.int8([8]), "int4", "it holds 8"),
])  # fmt: skip
def test_a_value_that_does_not_fit_is_refused_and_the_earlier_export_stays(array, storage, message, tmp_path):
    export(tmp_path / "dist", {"w": (SMALL, "float32")})
    before = contents(tmp_path / "dist")
    with pytest.raises(ModelError, match=message):
        export(tmp_path / "dist", {"first": (LARGE, "float32"), "w": (array, storage)}, shard_mb=1)
    assert contents(tmp_path / "dist") == before


def test_old_shards_are_cleared_and_other_files_stay(tmp_path):
    export(tmp_path / "dist", {"w": (LARGE, "float32")}, shard_mb=1)
    theirs = {"index.html": b"mine", "params_shard_9.bin": b"also mine"}
    for name, content in theirs.items():
        (tmp_path / "dist" / name).write_bytes(content)
    export(tmp_path / "dist", {"w": (SMALL, "float32")})
    export(tmp_path / "elsewhere", {"w": (SMALL, "float32")})
    assert contents(tmp_path / "dist") == contents(tmp_path / "elsewhere") | theirs


def test_another_tools_cache_is_not_overwritten(tmp_path):
    theirs = {"ndarray-cache.json": b'{"metadata": {}, "records": [{}]}', "params_shard_0.bin": b"theirs"}
    (tmp_path / "dist").mkdir()
    for name, content in theirs.items():
        (tmp_path / "dist" / name).write_bytes(content)
    with pytest.raises(Error, match=r"params_shard_0\.bin"):
        export(tmp_path / "dist", {"w": (SMALL, "float32")})
    assert contents(tmp_path / "dist") == theirs


# Exports three shards into each folder, in a fork that is killed just before its Nth change to the Nth folder.
KILLED_EXPORTS = """
import itertools, os, signal, sys
from pathlib import Path
from webgpu_compile.compiler.ir import program, recipes
from webgpu_compile.compiler.bundle.weights import export_params

changes = itertools.count()
def kill(event, arguments):
    writes = event in ("os.rename", "os.remove") or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and str(arguments[0]).startswith(folder) and next(changes) == moment:
        os.kill(os.getpid(), signal.SIGKILL)
weight = program.Parameter(recipes.broadcast(recipes.constant(1, "float32"), [600_000]), "float32")
for moment, folder in enumerate(sys.argv[1:]):
    if os.fork() == 0:
        sys.addaudithook(kill)
        export_params({"w": weight}, {}, Path(folder), shard_mb=1)
        os._exit(0)
    print(status := os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    if status == 0:
        break
"""


def test_a_kill_at_any_moment_leaves_no_unmarked_mixture_and_the_next_export_mends_it(tmp_path):
    earlier = {"w": (LARGE[:300_000], "float32")}
    export(tmp_path / "dist", earlier, shard_mb=1)
    whole = contents(tmp_path / "dist")
    folders = [shutil.copytree(tmp_path / "dist", tmp_path / f"{moment}/dist") for moment in range(49)]
    *kills, last = subprocess.check_output([sys.executable, "-c", KILLED_EXPORTS, *folders], text=True).split()
    assert (set(kills), last) == ({"-9"}, "0")
    assert len(kills) > 8
    for folder in folders[: len(kills) + 1]:
        manifest = json.loads((folder / "ndarray-cache.json").read_bytes())
        if manifest != json.loads(whole["ndarray-cache.json"]):  # the old one's hashes give new shards away
            for shard in manifest["records"]:
                assert hashlib.sha256((folder / shard["dataPath"]).read_bytes()).hexdigest() == shard["sha256"]
        export(folder, earlier, shard_mb=1)
        assert contents(folder) == whole


def test_the_digest_follows_content_and_storage_but_not_order():
    a, b = Parameter(recipes.constant(SMALL), "float32"), Parameter(recipes.constant(-SMALL), "float32")
    assert weights_digest({"a": a, "b": b}) == weights_digest({"b": b, "a": a})
    assert len({weights_digest({"a": each}) for each in (a, b, Parameter(a.recipe, "float16"))}) == 3
