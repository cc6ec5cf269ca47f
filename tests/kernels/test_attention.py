import numpy as np
import pytest

from tests.kernels.dense import Dense, all_knob_values


def attention(batch, heads, queries, keys, depth, *, key_heads=None, channels=None, bias=None, dynamic=None, **attrs):
    rng = np.random.default_rng(0)
    key_heads, channels = key_heads or heads, channels or depth
    shapes = [(heads, queries, depth), (key_heads, keys, depth), (key_heads, keys, channels)]
    q, k, v = (rng.standard_normal((batch, *shape)).astype("float32") for shape in shapes)
    reads = {"q": ("batch head query d", q), "k": ("batch head key d", k), "v": ("batch head key d", v)}
    attrs = {"scale": 4 / depth**0.5, "softcap": 0.0, "zero_masked_rows": False, **attrs}
    k, v = (np.repeat(each.astype("float64"), heads // key_heads, 1) for each in (k, v))
    scores = q @ k.swapaxes(2, 3) * attrs["scale"]
    if attrs["softcap"]:
        scores = np.tanh(scores / attrs["softcap"]) * attrs["softcap"]
    if bias is not None:
        mask = np.where(rng.random(scores.shape) < 0.5, bias, 0).astype("float32")
        mask[:, :, 0] = bias  # a query that sees nothing
        reads["bias"] = ("batch head query key", mask)
        scores = scores + mask
    if "causal_offset" in attrs:
        scores[..., np.arange(keys) > np.arange(queries)[:, None] + attrs["causal_offset"]] = -np.inf
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(3, keepdims=True))
    expected = weights / weights.sum(3, keepdims=True) @ v
    if attrs["zero_masked_rows"]:
        expected = np.nan_to_num(expected)
    return Dense("attention", reads, expected.swapaxes(1, 2), attrs, dynamic)


def test_every_knob_value():
    """Each number of splits takes a shader, so most get a small head, which compiles sooner."""
    splits = {(family, knob, value) for family, knob, value in all_knob_values("attention") if knob == "splits"}
    seen = attention(1, 2, 37, 531, 18).check(every_knob=True, atol=5e-5, but=splits)
    seen |= attention(1, 2, 37, 531, 4, channels=8).check(every_knob=True, atol=5e-5, but=seen)
    seen |= attention(1, 4, 1, 531, 18, key_heads=2).check(every_knob=True, atol=5e-5, but=seen)  # a step of decoding
    assert seen >= all_knob_values("attention")


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((2, 6, 21, 45, 8), {"key_heads": 3, "causal_offset": 24, "dynamic": {"b": 2, "q": 21, "k": 45}}),
        ((1, 1, 19, 23, 7), {"channels": 5, "bias": -3.4028235e38, "softcap": 3.0}),
        ((1, 1, 9, 33, 4), {"bias": -np.inf, "zero_masked_rows": True, "causal_offset": -2}),
        ((1, 1, 5, 9, 512), {}),
    ],
)
def test_matches_numpy(sizes, options):
    attention(*sizes, **options).check(atol=5e-5)
