import os
import tempfile

import pytest

pytest.register_assert_rewrite("tests.support")
pytest_plugins = ["tests.web.tint", "tests.web.hosts"]

# Mesa complains on stderr without it.
os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty current folder, for commands that use the default paths."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
