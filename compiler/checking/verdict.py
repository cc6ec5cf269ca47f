"""The whole of `run --check`: choose a tolerance, compare the outputs, and explain a failure."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from webgpu_compile.runtime.errors import Error, InputError

from .. import stages
from ..imported import ImportedFunction, find_function
from ..importing import import_model
from ..ir.recipes import Array
from ..onnx_edit import node_label
from ..options import ImportOptions
from ..params.tolerance import CosineLimit, cosine_limit
from ..workspace import Workspace
from .comparison import Comparison, Tolerance, compare
from .departure import Departure, find_departure, first_nan, write_case
from .reference import Reference, has_imported_model, open_reference

BFLOAT16_WEIGHTS = CosineLimit("bfloat16 weights", 0.999)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    tolerance: Tolerance
    outputs: dict[str, Comparison]
    departure: Departure | None = None
    case: Path | None = None  # where that node was written

    @property
    def passed(self) -> bool:
        return not any(comparison.fault for comparison in self.outputs.values())


@dataclass(frozen=True)
class Check:
    workspace: Workspace
    function: str
    open_bundle: Callable[[Path], AbstractContextManager[Any]]  # loads a bundle on the device under test
    reference: str | None = None
    rtol: float | None = None
    atol: float | None = None
    case: Path | None = None  # the folder for the node that departs

    def judge(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> Verdict:
        if self._imported and self._imported.sample:
            raise InputError("a drawn token has no reference", where="--check", remedy="import without --sample")
        with open_reference(self.workspace, self.function, self.reference) as reference:
            tolerance = self._tolerance(reference)
            expected = reference.run(inputs, list(outputs))
            comparisons = {name: compare(value, expected[name], tolerance) for name, value in outputs.items()}
            if not Verdict(tolerance, comparisons).passed:
                departure = self._explain(reference, inputs, tolerance)
                return Verdict(tolerance, comparisons, departure, self._save(departure, reference, inputs))
            has_nan = any(value.dtype.kind == "f" and np.isnan(value).any() for value in expected.values())
            if has_nan:
                node = first_nan(reference, inputs)
                log.warning(
                    "the outputs hold NaN in onnxruntime too%s", f", first at {node_label(node)}" if node else ""
                )
            return Verdict(tolerance, comparisons)

    @property
    def _imported(self) -> ImportedFunction | None:
        return find_function(self.workspace, self.function)

    def _tolerance(self, reference: Reference) -> Tolerance:
        if self.rtol is not None or self.atol is not None:
            return Tolerance(self.rtol or 0, self.atol or 0)
        like = self._imported
        limits = [cosine_limit(reference.model, like.precision if like else "f32", like.quantize if like else None)]
        if stages.exported_weights(self.workspace).encoding == "f32-to-bf16":
            limits.append(BFLOAT16_WEIGHTS)
        return Tolerance(cosine=min(filter(None, limits), key=lambda limit: limit.least, default=None))

    def _explain(self, reference: Reference, inputs: Mapping[str, Array], tolerance: Tolerance) -> Departure | None:
        log.info("the check failed; compiling the model again to find the first node that departs")
        with ExitStack() as stack:
            own = reference
            if self.reference is not None and has_imported_model(self.workspace, self.function):
                own = stack.enter_context(open_reference(self.workspace, self.function))
            try:
                return find_departure(
                    reference, inputs, lambda names: self._probe(own, inputs, names), own.values(), tolerance
                )
            except (Error, ImportError) as error:  # a GPU host need not have TVM; the verdict stands without it
                log.warning("cannot look inside the model: %s", error)
                return None

    def _save(self, departure: Departure | None, reference: Reference, inputs: Mapping[str, Array]) -> Path | None:
        if departure is None or self.case is None:
            return None
        try:
            write_case(self.case, departure, reference, inputs)
        except (Error, OSError) as error:  # the verdict matters more
            log.warning("the case is not saved: %s", error)
            return None
        return self.case

    def _probe(self, model: Reference, inputs: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        """The values `names` from a bundle that is made like the one under test."""
        scratch = Workspace.at(model.path.with_name("probe"), None, self.workspace.database, self.workspace.target_name)
        options = ImportOptions(keep_outputs=tuple(names))
        if like := self._imported:
            options = ImportOptions(like.dims, like.shapes, {}, tuple(names), None, like.precision, like.quantize)
            options = dataclasses.replace(options, float64_as_float32=like.float64_as_float32)
        probe, _ = import_model(scratch, model.path, options)
        stages.build(scratch, derived_weights=stages.allows_derived_weights(self.workspace))
        stages.export_params(scratch, encoding=stages.exported_weights(self.workspace).encoding)
        feed = model.feed(inputs)
        with self.open_bundle(scratch.output) as loaded:
            values: dict[str, Array] = loaded.run({each.name: feed[each.name] for each in probe.inputs})
        return values
