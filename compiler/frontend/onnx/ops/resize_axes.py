"""Where each position along a resized axis lies in the input.

Whole-number arithmetic is used wherever the scale is a ratio, so that a position on the border between two pixels
falls on the side that the specification gives, on every GPU.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

from ....ir import expr
from ....ir.bounds import interval
from ....ir.expr import Expr, Term
from .elements import real, whole

TRANSFORMS = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)  # fmt: skip
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_LARGEST_DENOMINATOR = 1024
_TIE = 1e-6  # as in onnxruntime, a position that misses the middle only by rounding is a tie
_WHOLE_FACTORS = range(1, 33)  # those looked for between two symbolic sizes


@dataclass(frozen=True)
class ResizedAxis:
    size: Term
    length: Term  # of the output
    scale: Expr
    ratio: tuple[Term, Term] | None  # the scale as output over input, where that is exact
    transform: str
    region: tuple[Expr, Expr] | None = None  # for tf_crop_and_resize

    @staticmethod
    def by_scale(size: Term, scale: Expr, transform: str) -> ResizedAxis:
        if scale.op == "const" and (exact := Fraction(scale.number)).denominator <= _LARGEST_DENOMINATOR:
            up, down = exact.as_integer_ratio()
            return ResizedAxis(size, size * up // down, scale, ratio=(up, down), transform=transform)
        return ResizedAxis(size, whole("floor", real(size) * scale), scale, ratio=None, transform=transform)

    @staticmethod
    def by_ratio(size: Term, length: Term, up: Term, down: Term, transform: str) -> ResizedAxis:
        if isinstance(up, int) and isinstance(down, int):
            up, down = up // (common := math.gcd(up, down) or 1), down // common
        elif factor := next((each for each in _WHOLE_FACTORS if up == down * each), None):
            up, down = factor, 1
        return ResizedAxis(size, length, real(real(up) / real(down)), ratio=(up, down), transform=transform)

    @property
    def is_unchanged(self) -> bool:
        return self.ratio == (1, 1) and self.length == self.size and self.region is None

    def _exact(self, at: Term) -> tuple[Term, Term] | None:
        """The position as a numerator and a positive denominator."""
        if self.transform == "align_corners":
            return at * (self.size - 1), expr.maximum(self.length - 1, 1)
        if self.ratio is None or self.region is not None:
            return None
        up, down = expr.maximum(self.ratio[0], 1), self.ratio[1]
        centre = (2 * at + 1) * down
        numerator = {
            "asymmetric": 2 * at * down,
            "half_pixel": centre - up,
            "half_pixel_symmetric": centre - up + self.size * up - self.length * down,
            "pytorch_half_pixel": (centre - up) * expr.minimum(self.length - 1, 1),
            "tf_half_pixel_for_nn": centre,
        }
        return numerator[self.transform], 2 * up

    def _unscaled(self, position: Term) -> Term:
        """`position / scale`. A GPU's division may be off by two units, which matters on a border between pixels."""
        if self.scale.op != "const":
            return real(position) / self.scale
        near = Fraction(self.scale.number).limit_denominator(_LARGEST_DENOMINATOR) or Fraction(self.scale.number)
        quotient = position * float(near.denominator) / real(float(near.numerator))
        correction = quotient * float(near / Fraction(self.scale.number) - 1)
        # Neither bound is ever reached. They keep a driver from regrouping this sum, which must round as written.
        return expr.minimum(quotient + expr.minimum(correction, real(self.size)), real(self.size + 1))

    def position(self, at: Term) -> Term:
        """As a float."""
        if self.transform == "align_corners":
            return real(at) * real(self.size - 1) / real(expr.maximum(self.length - 1, 1))
        if self.region is not None:
            (start, end), last = self.region, real(self.size - 1)
            step = real(at) * (end - start) * last / real(expr.maximum(self.length - 1, 1))
            return expr.select(self.length > 1, start * last + step, (start + end) * last * 0.5)
        if self.transform in ("asymmetric", "tf_half_pixel_for_nn"):
            return self._unscaled(real(at) + (0.0 if self.transform == "asymmetric" else 0.5))
        centre = real(self._unscaled(real(at) + 0.5) - 0.5)
        if self.transform == "half_pixel_symmetric":
            share = real(real(self.length) / (self.scale * real(self.size)))
            return centre + real(self.size) * (1.0 - share) * 0.5
        return expr.select(self.length > 1, centre, 0.0) if self.transform == "pytorch_half_pixel" else centre

    def _floor(self, at: Term, numerator: Term, denominator: Term) -> Term:
        if interval(numerator)[1] < 2**31:
            return numerator // denominator
        # The numerator may wrap on the GPU, but its distance from a close multiple of the denominator cannot.
        estimate = whole("floor", self.position(at))
        distance = expr.cast(numerator, "uint32") - expr.cast(estimate * denominator, "uint32")
        return estimate + expr.cast(expr.cast(distance, "int32"), "index") // denominator

    def split(self, at: Term) -> tuple[Term, Term]:
        """The pixel at or before the position, and the fraction of the way to the next."""
        if (exact := self._exact(at)) is None:
            return whole("floor", self.position(at)), self.position(at) - expr.apply("floor", self.position(at))
        pixel = self._floor(at, *exact)
        return pixel, real(exact[0] - pixel * exact[1]) / real(exact[1])

    def nearest(self, at: Term, rounding: str) -> Term:
        if self.ratio is not None and self.ratio[1] == 1 and isinstance(factor := self.ratio[0], int):
            # Plain repetition, which fuses into the loads of a convolution at no cost.
            is_periodic = self.region is None and self.transform != "align_corners"
            if is_periodic and self._rounded(0, rounding) == 0 == self._rounded(factor - 1, rounding):
                return at // factor
        return expr.clamp(self._rounded(at, rounding), 0, self.size - 1)

    def _rounded(self, at: Term, rounding: str) -> Term:
        if (exact := self._exact(at)) is None:
            pixel, fraction = self.split(at)
            limits = {"floor": 1.0, "ceil": 0.0, "round_prefer_floor": 0.5 + _TIE, "round_prefer_ceil": 0.5 - _TIE}
            return pixel + expr.cast(fraction > limits[rounding], "index")
        numerator, denominator = exact
        shifts = {
            "floor": 0,
            "ceil": denominator - 1,
            "round_prefer_ceil": denominator // 2,
            "round_prefer_floor": (denominator - 1) // 2,
        }
        return self._floor(at, numerator + shifts[rounding], denominator)
