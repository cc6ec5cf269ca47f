"""A bundle with random damage gives the right answer or one of our errors, and never anything else."""

import json
import os
import random

import pytest

from tests.support import assert_close, model_from_text, random_array
from tests.support.web import bundles
from tests.support.web.hosts import JavaScriptError

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "150"))
VALUES = [None, 0, 1, 3, -1, 4096, 2**31, 2**53, 0.5, "", "uniform", "__proto__", "../x", "\ud800", [], [0], {}, True]
W, B, X = random_array((40,), seed=1), random_array((40,)), random_array((3, 40))


def places(document):
    for key, child in document.items() if isinstance(document, dict) else enumerate(document):
        yield document, key
        if isinstance(child, dict | list):
            yield from places(child)


def damaged(content, generator):
    if generator.random() < 0.3:
        at = generator.randrange(len(content))
        return content[:at] + bytes([content[at] ^ 1 << generator.randrange(8)]) + content[at + 1 :]
    document = json.loads(content)
    parent, key = generator.choice(list(places(document)))
    if generator.random() < 0.2:
        del parent[key]
    else:
        parent[key] = generator.choice(VALUES)
    return json.dumps(document).encode()


@pytest.mark.parametrize("file", ["model.json", "ndarray-cache.json"])
def test_fuzzed_json(deno, file):
    bundle = bundles.build(model_from_text("(float[n,40] x) => (y) { h = Mul(x, w)  y = Add(h, b) }", w=W, b=B))
    content, generator, refused = (bundle / file).read_bytes(), random.Random(0), 0
    for _ in range(ROUNDS):
        (bundle / file).write_bytes(damaged(content, generator))
        try:
            (y,) = deno.run(bundle, {"x": X}).values()
        except JavaScriptError as error:
            assert error.name in ("BundleError", "DeviceError", "InputError"), (bundle / file).read_bytes()
            refused += 1
        else:
            assert_close(y, X * W + B, atol=1e-4)
    assert ROUNDS / 4 < refused < ROUNDS
