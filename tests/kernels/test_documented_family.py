"""The family that docs/extending.md shows works as printed."""

import re
from pathlib import Path

import jinja2

from tests.kernels.test_rows import normal, reduce
from webgpu_compile.compiler.ir import expr
from webgpu_compile.compiler.kernels import family, registry
from webgpu_compile.compiler.kernels.codegen import shader


def test_the_example_sums_rows(monkeypatch):
    text = (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8")
    source, template, *_ = re.findall(r"```\w+\n(.*?)```", text.partition("## Add a kernel family")[2], re.DOTALL)
    templates = shader._templates()
    loaders = [jinja2.DictLoader({"thread_per_row.wgsl": template}), templates.loader]
    monkeypatch.setattr(templates, "loader", jinja2.ChoiceLoader(loaders))
    names = vars(family) | {"registered": lambda each: each, "render": shader.render, "expr": expr}
    exec(source, names)
    monkeypatch.setitem(registry.families(), "thread_per_row", names["ThreadPerRow"]())
    assert any(name == "thread_per_row" for name, *_ in reduce(normal(70, 9), "sum").check())
