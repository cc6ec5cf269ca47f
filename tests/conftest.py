import gc
import os
import signal
import sys
import tempfile

import pytest

from webgpu_compile.cli.main import OBJECTS_BETWEEN_COLLECTIONS

# The tests start dozens of processes, and each would compile the same source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

pytest.register_assert_rewrite("tests.support")
pytest_plugins = [f"tests.support.{name}" for name in ("quick_llvm", "web.tint", "web.fixtures", "web.features")]

# Mesa complains on stderr without it.
os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())

# A background job ignores SIGINT, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)


def pytest_collection_finish():
    gc.freeze()  # the libraries and the collected tests last to the end, so no collection need look at them


def pytest_sessionfinish():
    gc.collect()
    gc.freeze()  # or pytest and Python walk all that is left seven more times


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty current folder, for commands that use the default paths."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def use_family(monkeypatch):
    """Make the given toy family, and the plain one of its kind, the only ones."""
    from tests.tuning.toys import PlainDoubling
    from webgpu_compile.compiler.kernels import registry

    def use(family):
        monkeypatch.setattr(registry, "families", lambda: {each.name: each() for each in (family, PlainDoubling)})

    return use
