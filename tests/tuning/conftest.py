import pytest

from tests.tuning.toys import PlainDoubling
from webgpu_compile.compiler.kernels import registry


@pytest.fixture
def use_family(monkeypatch):
    """Make the given family, and the plain one of its kind, the only ones."""

    def use(family):
        monkeypatch.setattr(registry, "families", lambda: {each.name: each() for each in (family, PlainDoubling)})

    return use
