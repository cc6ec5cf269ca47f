"""DFT, STFT and the mel filter bank.

A short transform is a matrix product. A long one is split into two shorter ones (Cooley and Tukey), and one whose
length is prime, or long and known only at run time, becomes a convolution of a length that splits (Bluestein).
Signals here are [rows, length, 1 or 2]: real, or real and imaginary.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ....ir import expr
from ....ir.bounds import interval
from ....ir.expr import Term
from ...builder import Builder, Value
from ...builder.branches import branch
from ..registry import converts
from ..schemas import numpy_type
from .arranging import pad
from .elements import check_rank, real, whole

_LONGEST_DIRECT = 1024
_LONGEST = 2**22  # beyond this, a float32 cannot estimate a product's quotient well enough for `_turn`
Complex = tuple[Term, Term]


def _turn(a: Term, b: Term, period: Term) -> Complex:
    """exp(-2 pi i a b / period). The product may wrap on the GPU, but not its distance from a near multiple."""
    period = expr.maximum(period, 1)
    rest = a * b - whole("round", real(a) * real(b) / real(period)) * period
    quarters = whole("round", real(4 * rest) / real(period))
    angle = real(4 * rest - quarters * period) / real(period) * (-math.pi / 2)
    cos, sin = expr.apply("cos", angle), expr.apply("sin", angle)
    # Quarter turns are exact, so a sum that should cancel does.
    is_odd, sign = expr.eq(quarters % 2, 1), expr.select(quarters % 4 < 2, 1.0, -1.0)
    return expr.select(is_odd, sin, cos) * sign, expr.select(is_odd, -cos, sin) * sign


def _number(x: Value, *index: Term) -> Complex:
    return x[(*index, 0)], expr.select(x.shape[-1] > 1, x[(*index, x.shape[-1] - 1)], 0.0)


def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _conjugate(a: Complex) -> Complex:
    return a[0], -a[1]


def _signal(g: Builder, shape: tuple[Term, ...], number: Callable[..., Complex]) -> Value:
    return g.compute((*shape, 2), "float32", lambda *index: expr.select(index[-1] < 1, *number(*index[:-1])))


def _direct(g: Builder, x: Value, bins: Term) -> Value:
    rows, length, parts = x.shape

    def factor(n: Term, part: Term, k: Term) -> Complex:
        cos, sin = _turn(n, k, length)
        return expr.select(part < 1, cos, -sin), expr.select(part < 1, sin, cos)

    matrix = g.reshape(_signal(g, (length, parts, bins), factor), (length * parts, 2 * bins))
    return g.reshape(g.reshape(x, (rows, length * parts)) @ matrix, (rows, bins, 2))


def _split(g: Builder, x: Value, first: Term, second: Term, transform: Callable[[Value], Value]) -> Value:
    """The transform of length `first * second`, by way of those two."""
    rows, _, parts = x.shape
    columns = g.transpose(g.reshape(x, (rows, first, second, parts)), (0, 2, 1, 3))
    inner = g.reshape(transform(g.reshape(columns, (rows * second, first, parts))), (rows, second, first, 2))
    length = first * second
    turned = _signal(g, (rows, first, second), lambda row, k, n: _times(_number(inner, row, n, k), _turn(n, k, length)))
    outer = g.reshape(transform(g.reshape(turned, (rows * first, second, 2))), (rows, first, second, 2))
    return g.reshape(g.transpose(outer, (0, 2, 1, 3)), (rows, length, 2))


def _by_convolution(g: Builder, x: Value, bins: Term) -> Value:
    rows, length, _ = x.shape
    (side,) = g.sizes([expr.maximum(whole("ceil", expr.apply("sqrt", real(2 * length))) + 1, 1)])
    size = side * side

    def transform(signal: Value) -> Value:
        return _split(g, signal, side, side, lambda short: _direct(g, short, side))

    def chirp(n: Term) -> Complex:
        return _turn(n, n, 2 * length)

    def response(_: Term, n: Term) -> Complex:
        distance = expr.minimum(n, size - n)
        return _times(_conjugate(chirp(distance)), (real(distance < length), real(0)))

    chirped = _signal(g, (rows, length), lambda row, n: _times(_number(x, row, n), chirp(n)))
    left = transform(pad(g, chirped, [1], [0, size - length], "constant", 0))
    right = transform(_signal(g, (1, size), response))
    product = _signal(g, (rows, size), lambda row, k: _conjugate(_times(_number(left, row, k), _number(right, 0, k))))
    convolved = transform(product) / real(size)
    return _signal(g, (rows, bins), lambda row, k: _times(_conjugate(_number(convolved, row, k)), chirp(k)))


def _transform(g: Builder, x: Value, bins: Term) -> Value:
    """The first `bins` of the forward transform."""
    length = x.shape[1]
    g.require(length > 0, "the length of its transform must be positive")
    g.require(length <= _LONGEST, "a transform of length {} is over the limit of {}", length, _LONGEST)
    if interval(length)[1] <= _LONGEST_DIRECT:
        return _direct(g, x, bins)
    if isinstance(length, int):
        first = next(factor for factor in range(math.isqrt(length), 0, -1) if length % factor == 0)
        if first > 1:
            spectrum = _split(g, x, first, length // first, lambda short: _transform(g, short, short.shape[1]))
            return g.slice(spectrum, 1, 0, bins)
    is_short = length <= _LONGEST_DIRECT
    spectra = branch(g, is_short, lambda: [_direct(g, x, bins)], lambda: [_by_convolution(g, x, bins)])
    return g.conform(spectra[0], (x.shape[0], bins, 2))


def _check_parts(g: Builder, x: Value) -> None:
    parts = x.shape[-1]
    g.require((parts >= 1) & (parts <= 2), "its last axis must have 1 or 2 elements, but has {}", parts)


@converts("DFT", since=17)
def transform_by_attribute(
    g: Builder, x: Value, dft_length: Value | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Value:
    axis = g.axis(axis, x.rank)
    g.require(axis < x.rank - 1, "its axis may not be the last, which holds real and imaginary parts")
    _check_parts(g, x)
    others, given = [at for at in range(x.rank - 1) if at != axis], x.shape[axis]
    rows = expr.product(x.shape[at] for at in others)
    signal = g.reshape(g.transpose(g.cast(x, "float32"), [*others, axis, x.rank - 1]), (rows, given, x.shape[-1]))
    default = 2 * (given - 1) if inverse and onesided else given
    (length,) = g.sizes([default if dft_length is None else g.host_value(dft_length, hint=given)])
    half = length // 2 + 1
    signal = pad(g, signal, [1], [0, (half if inverse and onesided else length) - given], "constant", 0)

    def conjugated(row: Term, n: Term) -> Complex:
        """A one-sided spectrum stands for its mirror image too."""
        is_mirrored = n >= half if onesided else False
        number = _number(signal, row, expr.select(is_mirrored, length - n, n))
        return number[0], expr.select(is_mirrored, number[1], -number[1])

    if inverse:
        spectrum = _transform(g, _signal(g, (rows, length), conjugated), length) / real(length)
        y = _signal(g, (rows, length), lambda row, k: _conjugate(_number(spectrum, row, k)))
        y = g.slice(y, 2, 0, 1) if onesided else y
    else:
        y = _transform(g, signal, half if onesided else length)
    spread, last = g.reshape(y, (*(x.shape[at] for at in others), *y.shape[1:])), len(others)
    return g.cast(g.transpose(spread, [*range(axis), last, *range(axis, last), last + 1]), x.dtype)


@converts("DFT", since=20)
def transform(
    g: Builder, x: Value, length: Value | None = None, axis: Value | None = None, *, inverse: int = 0, onesided: int = 0
) -> Value:
    chosen = -2 if axis is None else g.ints(axis, "its axis")[0]
    return transform_by_attribute(g, x, length, axis=chosen, inverse=inverse, onesided=onesided)


def _with_phase(g: Builder, spectra: Value) -> Value:
    """An imaginary part of exactly 0 becomes a positive trace of its frame's sum, far below the rounding error.

    torch exports a phase by Div and Atan, which at 0 give NaN or -pi where its own atan2 gives 0 or pi. Vocoders that
    are exported so work only by an FFT's noise.
    """

    def number(row: Term, k: Term) -> Complex:
        re, im = _number(spectra, row, k)
        return re, expr.select(expr.eq(im, 0.0), expr.apply("abs", spectra[row, 0, 0]) * 2.0**-40, im)

    return _signal(g, spectra.shape[:2], number)


@converts("STFT", since=17)
def short_time_transform(
    g: Builder,
    x: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    check_rank(g, x, "its signal", 2, 3)
    x = g.unsqueeze(x, [2]) if x.rank == 2 else x  # as torch exports a real signal
    _check_parts(g, x)
    batch, samples, parts = x.shape
    step = g.host_value(frame_step, hint=128)
    length = samples if window is None else window.size
    if frame_length is not None:
        (given,) = g.sizes([g.host_value(frame_length, hint=256)])
        length = given if window is None else g.same(length, given, "frame_length and the window's length")
    g.require(step > 0, "its frame step is {}, but must be positive", step)
    g.require(length <= samples, "a frame of {} is longer than the signal of {}", length, samples)
    step = expr.maximum(step, 1)
    (count,) = g.sizes([(samples - length) // step + 1])
    frames = g.compute(
        (batch, count, length, parts), "float32", lambda n, frame, at, part: x[n, frame * step + at, part]
    )
    frames = frames if window is None else frames * g.reshape(window, (length, 1))
    bins = length // 2 + 1 if onesided else length
    spectra = _transform(g, g.reshape(frames, (batch * count, length, parts)), bins)
    return g.cast(g.reshape(_with_phase(g, spectra), (batch, count, bins, 2)), x.dtype)


@converts("MelWeightMatrix", since=17)
def mel_weight_matrix(g: Builder, *operands: Value, output_datatype: int = 1) -> Value:
    bands, length, rate, *limits = (g.array(each, "each of its inputs").item() for each in operands)
    g.require(0 < bands <= 2**16 and min(length, rate) > 0, "its sizes must be positive, with at most 65,536 bands")
    low, high = np.log1p(np.array(limits) / 700)
    hertz = 700 * np.expm1(low + np.arange(bands + 2) * (high - low) / (bands + 2))
    edges = g.constant((length + 1) * hertz // rate, "float32")

    def element(row: Term, band: Term) -> Term:
        at, (left, centre, right) = real(row), (edges[band + offset] for offset in range(3))
        slope = expr.select(at < centre, (at - left) / (centre - left), (right - at) / (right - centre))
        peak = expr.eq(at, centre)
        return expr.select(peak, 1.0, expr.select((at > left) & (at < right), slope, 0.0))

    return g.cast(g.compute((length // 2 + 1, bands), "float32", element), numpy_type(output_datatype))
