"""The sampler's settings, against their definitions in numpy."""

import numpy as np
import onnx
import pytest

from tests.generation import decoders
from tests.support import compiled, model_from_text
from tests.support.commands import run_cli
from webgpu_compile.compiler import compile_model
from webgpu_compile.runtime import InputError, generate, load

PROMPT = [3, 41, 7, 19, 30, 2, 11]
LOGITS = 3 * np.random.default_rng(1).standard_normal((6, 2503)).astype("float32")


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


@pytest.fixture(scope="module")
def run():
    with compiled(model_from_text("(float[n,v] x) => (float[n,v] y) { y = Identity(x) }"), sample="y") as model:
        yield lambda x, seed=0, **settings: model.run({"x": x, **settings}, seed=seed)


@pytest.mark.parametrize(
    "settings",
    [{"top_k": 40}, {"top_p": 0.3}, {"min_p": 0.4}, {"top_k": 1000, "top_p": 0.25, "min_p": 0.01}, {"top_k": 9999}],
    ids=str,
)
def test_a_draw_is_the_same_as_from_only_the_tokens_that_are_kept(run, settings):
    """A token's noise depends only on the seed, so this finds one too many or too few at the edge."""
    order = np.argsort(-LOGITS, 1)
    chances = np.exp(log_softmax(np.take_along_axis(LOGITS, order, 1).astype(float) / 4))
    chances[:, settings.get("top_k", 9999) :] = 0
    chances /= chances.sum(1, keepdims=True)
    kept = (chances > 0) & (chances.cumsum(1) - chances < settings.get("top_p", 2))
    kept &= chances >= settings.get("min_p", 0) * chances[:, :1]
    only = np.where(np.take_along_axis(kept, order.argsort(1), 1), LOGITS, -np.inf)
    for seed in range(4):
        found = run(LOGITS, seed, temperature=4, **settings)
        assert (found["token"] == run(only, seed, temperature=4)["token"]).all()
        np.testing.assert_allclose(
            found["log_probability"], np.take_along_axis(log_softmax(LOGITS), found["token"], 1), atol=1e-4
        )


@pytest.mark.parametrize(
    ("settings", "kept"), [({"top_k": 3}, 3), ({"top_p": 0.7}, 3), ({"top_k": 4, "top_p": 0.5}, 2)]
)
def test_logits_that_differ_in_their_last_bit_are_told_apart(run, settings, kept):
    x = np.tile(-1 - np.arange(4, dtype="float32") * 2**-23, (96, 1))
    assert set(run(x, **settings | {"top_p": settings.get("top_p", 1.001) - 0.001})["token"].ravel()) == set(
        range(kept)
    )


def test_a_bias_and_a_mask(run):
    random = np.random.default_rng(2)
    bias = np.where(random.random(2001) < 0.5, -np.inf, 4 * random.standard_normal(2001)).astype("float32")
    allowed = random.random((6, 70 * 32)) < 0.3  # the tokens after its last word are not allowed
    mask = np.packbits(allowed, 1, bitorder="little").view("int32")
    for rows in (6, 1):
        x = np.where(allowed[:rows], LOGITS[:, : 70 * 32] + np.pad(bias, (0, 239)), -np.inf)
        found = run(LOGITS, temperature=0, logit_bias=bias, token_mask=mask[:rows], return_logits=True)
        assert found["token"].ravel().tolist() == x.argmax(1).tolist()
        np.testing.assert_allclose(found["log_probability"].ravel(), log_softmax(x).max(1), atol=1e-4)
        assert (found["logits"] == LOGITS).all()
    assert run(LOGITS)["logits"].size == 0


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"token_mask": np.zeros((1, 3), "int32")}, "no token can be drawn"),
        ({"token_mask": np.ones((2, 3), "int32")}, "2 rows for 6 sequences"),
        ({"logit_bias": np.zeros(2504, "float32")}, "only 2503 tokens"),
        ({"logit_bias": np.float32([np.nan])}, "NaN"),
        ({"min_p": 1.5}, "min_p must be"),
        ({"temperature": np.nan}, "temperature must be"),
    ],
)
def test_bad_settings_are_errors(run, settings, cause):
    with pytest.raises(InputError, match=cause):
        run(LOGITS, **settings)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    keywords = {"gpu_classes": "cpu", "db": folder / "none.jsonl", "work_dir": folder / "work"}
    return compile_model(decoders.with_positions(), folder / "dist", state=True, sample="logits", **keywords)


def defined(prompt, count, allowed):
    """Greedy, with the bias first, then transformers' repetition penalty, then the penalties of the answer alone."""
    reference, answer, chances = decoders.session(decoders.with_positions()), [], []
    for _ in range(count):
        ids, empty = np.array([prompt + answer]), np.zeros((1, 1, 0, 8), "float32")
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
        x = reference.run(["logits"], feed | {"past_key": empty, "past_value": empty})[0][0, -1].astype(float)
        x[[5, 9]] += [2.5, -1]
        x[[0, 12]] = -np.inf
        seen = list(set(prompt + answer))
        x[seen] = np.where(x[seen] < 0, x[seen] * 1.3, x[seen] / 1.3)
        counts = np.bincount(answer, minlength=len(x))
        x -= 0.2 * counts + 0.4 * (counts > 0)
        x[[token for token in range(len(x)) if not allowed(answer, token)]] = -np.inf
        answer.append(int(x.argmax()))
        chances.append(log_softmax(x).max())
    return answer, chances


IN_JAVASCRIPT = """async (url, prompts, masks) => {
  const { load } = await import(url + "runtime/index.js");
  const { generate } = await import(url + "runtime/generate.js");
  const model = await load(url, { cache: false });
  const mask = async (answer, row) =>
    row ? null : answer.length % 2 ? Int32Array.of(0x55555555, 0x55555555) : [31, 5, 33];
  const steps = await Array.fromAsync(generate(model, prompts, {
    maxTokens: 12, temperature: 0, logitBias: { 5: 2.5, 9: -1 }, suppressTokens: [0, 12], repetitionPenalty: 1.3,
    frequencyPenalty: 0.2, presencePenalty: 0.4, logProbabilities: true, mask: masks ? mask : undefined,
  }));
  model.dispose();
  return steps.map((step) => step.map(({ token, logProbability }) => [token, logProbability]));
}"""


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("host", ["python", "deno"])
def test_generate_applies_penalties_biases_and_masks(bundle, host, masks, request):
    prompts = [PROMPT, PROMPT[:3]]

    def mask(answer, row):
        return None if row else np.int32([0x55555555] * 2) if len(answer) % 2 else [31, 5, 33]

    if host == "deno":
        deno = request.getfixturevalue(host)
        steps = deno.call(IN_JAVASCRIPT, deno.url(bundle), prompts, masks)
    else:
        with load(bundle) as model:
            options = {"logit_bias": {5: 2.5, 9: -1}, "suppress_tokens": [0, 12], "mask": mask if masks else None}
            options |= {"repetition_penalty": 1.3, "frequency_penalty": 0.2, "presence_penalty": 0.4}
            steps = list(generate(model, prompts, max_tokens=12, temperature=0, log_probabilities=True, **options))

    def allowed(answer, token):
        return not masks or (token % 2 == 0 if len(answer) % 2 else token in (31, 5, 33))

    wanted = [defined(prompts[0], 12, allowed), defined(prompts[1], 12, lambda *_: True)]
    np.testing.assert_allclose(np.transpose(steps, (1, 2, 0)), wanted, atol=1e-3)


def test_run_checks_the_logits_of_a_prompt_and_of_steps(bundle):
    folders = ("-o", bundle, "--work-dir", bundle.with_name("work"))
    (report,) = run_cli("--json", *folders, "run", "--check", "--at", "n=5").reports
    assert list(report["check"]["outputs"]) == ["logits", *(f"logits, step {n}" for n in range(1, 5))]
    assert report["check"]["passed"]


def test_run_finds_a_difference_that_only_a_step_shows(bundle, tmp_path):
    model = decoders.with_positions()
    join = next(node for node in model.graph.node if node.output[0] == "present_value")
    join.input[0] = "past_key"
    onnx.save(model, tmp_path / "other.onnx")
    folders = ("-o", bundle, "--work-dir", bundle.with_name("work"))
    result = run_cli(*folders, "run", "--check", "--at", "n=5", "--reference", tmp_path / "other.onnx", status=1)
    assert "output 'logits, step 1'" in result.stderr
