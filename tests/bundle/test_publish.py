import itertools
import os

import pytest

from webgpu_compile.compiler.bundle.publish import publish
from webgpu_compile.runtime.errors import BundleError

OLD = {"a/old.txt": b"old", "kept.txt": b"1", "manifest": b"old"}
NEW = {"b/new.txt": b"new", "kept.txt": b"2", "manifest": b"new"}


def content(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_replaces_its_own_files_and_no_others(tmp_path):
    publish(tmp_path, OLD.items(), [])
    (tmp_path / "index.html").write_bytes(b"mine")
    publish(tmp_path, NEW.items(), OLD)
    assert content(tmp_path) == NEW | {"index.html": b"mine"}
    assert not (tmp_path / "a").exists()


def test_refuses_to_overwrite_a_foreign_file(tmp_path):
    (tmp_path / "kept.txt").write_bytes(b"mine")
    with pytest.raises(BundleError, match=r"kept\.txt: this file is in the way"):
        publish(tmp_path, NEW.items(), [])
    assert content(tmp_path) == {"kept.txt": b"mine"}


def test_an_owned_path_cannot_lead_outside(tmp_path):
    (tmp_path / "outside").write_bytes(b"mine")
    publish(tmp_path / "dist", NEW.items(), ["../outside", str(tmp_path / "outside")])
    assert (tmp_path / "outside").read_bytes() == b"mine"


def test_a_failure_while_staging_changes_nothing(tmp_path):
    def files():
        yield "kept.txt", b"2"
        raise OSError(28, "No space left on device")

    publish(tmp_path, OLD.items(), [])
    with pytest.raises(BundleError, match="No space left"):
        publish(tmp_path, files(), OLD)
    assert content(tmp_path) == OLD


@pytest.mark.parametrize("renames", range(4))
def test_clears_what_an_interrupted_call_left(tmp_path, monkeypatch, renames):
    publish(tmp_path, OLD.items(), [])
    count, replace = itertools.count(), os.replace

    def interrupted(*paths):
        if next(count) == renames:
            raise KeyboardInterrupt
        replace(*paths)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", interrupted)
        publish(tmp_path, NEW.items(), OLD)
    publish(tmp_path, [("manifest", b"third")], OLD)
    assert content(tmp_path) == {"manifest": b"third"}
