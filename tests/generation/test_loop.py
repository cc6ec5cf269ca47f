"""The loop of `generate`, in both runtimes: stopping, reuse, encoders and embeddings."""

import json
import shutil

import numpy as np
import pytest

from tests.generation import decoders
from tests.generation.decoders import greedy, session
from tests.support import random_array
from tests.support.web.hosts import HERE
from webgpu_compile.compiler import compile_model
from webgpu_compile.runtime import InputError, generate, load
from webgpu_compile.runtime.executor import Executor

PROMPT = [3, 41, 7, 19, 30, 2, 11]
# The loop is the same with any kernels, so the toys get those that compile soonest.
BUILDS = {
    decoders.grouped: {"gpu_classes": "phone"},
    decoders.merged: {"dims": {"b": 1, "n": (1, 4)}},
    decoders.with_positions: {"dims": {"b": (1, 2), "n": (1, 4)}},
}
SETTINGS = {"temperature": 0, "top_k": 0, "top_p": 1}
# Each call is its ids, its options and the number of tokens after which it breaks. With no ids, it is a plain run.
CALLS = """async (url, calls) => {
  const { load } = await import(url + "runtime/index.js");
  const { generate } = await import(url + "runtime/generate.js");
  const model = await load(url, { cache: false });
  const answers = [];
  for (const [ids, options, most] of calls) {
    const answer = [];
    const camel = Object.entries(options).map(([key, x]) => [key.replace(/_(.)/g, (_, c) => c.toUpperCase()), x]);
    try {
      if (!ids) answer.push(Number((await model.run(options)).token.data[0]));
      else for await (const token of generate(model, ids, { temperature: 0, ...Object.fromEntries(camel) }))
        if (answer.push(token) === most) break;
    } catch (error) {
      if (error.name !== "InputError") throw error;
      answer.push(error.message);
    }
    answers.push(answer);
  }
  model.dispose();
  return answers;
}"""


def in_python(bundle, calls):
    answers = []
    with load(bundle) as model:
        for ids, options, most in calls:
            answers.append(answer := [])
            try:
                tokens = generate(model, ids, temperature=0, **options) if ids else [model.run(options)["token"].item()]
                for token in tokens:
                    answer.append(token)
                    if len(answer) == most:
                        break
            except InputError as error:
                answer.append(str(error))
    return answers


@pytest.fixture(params=["python", "deno"])
def call(request):
    if request.param == "python":
        return in_python
    host = request.getfixturevalue(request.param)
    return lambda bundle, calls: host.call(CALLS, host.url(bundle), calls)


@pytest.fixture(scope="module")
def bundle_of(tmp_path_factory):
    made = {}

    def build(decoder, **others):
        if decoder not in made:
            folder = made[decoder] = tmp_path_factory.mktemp("bundle") / "dist"
            keywords = {"gpu_classes": "cpu", "db": folder.parent / "none.jsonl"}
            for name, make in others.items():
                compile_model(make(), folder, function=name, **keywords)
            keywords |= BUILDS.get(decoder, {})
            compile_model(decoder(), folder, state=True, sample="logits", add=bool(others), **keywords)
        return made[decoder]

    return build


def plain_run(token, length):
    inputs = {"input_ids": np.array([[token]]), "attention_mask": np.ones((1, length), "int64")}
    settings = {"temperature": np.float32(0), "top_k": np.int32(0), "top_p": np.float32(1)}
    return None, inputs | settings, None


def test_stopping_leaves_the_cache_at_what_was_delivered(call, bundle_of):
    source = decoders.grouped()
    whole = greedy(source, PROMPT, 144)
    stop = next(at for at in range(6, 144) if whole[at] not in whole[:at])
    rows = [greedy(source, ids, 6) for ids in (PROMPT[:2], PROMPT)]
    first_stop = rows[0].index(rows[0][2])
    calls = [
        (PROMPT, {}, 12),
        plain_run(whole[11], len(PROMPT) + 12),
        (PROMPT, {"stop_tokens": [whole[stop]]}, None),
        plain_run(whole[stop], len(PROMPT) + stop + 1),
        (PROMPT, {"max_tokens": 5, "chunk_tokens": 2}, None),
        plain_run(whole[4], len(PROMPT) + 5),
        (PROMPT, {}, None),
        ([PROMPT[:2], PROMPT], {"max_tokens": 6, "stop_tokens": [rows[0][2]], "chunk_tokens": 2}, None),
        ([3, 500], {}, None),
        (PROMPT, {"max_tokens": 3}, None),
    ]
    *answers, full, batch, (bad,), after = call(bundle_of(decoders.grouped), calls)
    assert answers == [whole[:12], [whole[12]], whole[:stop], [whole[stop + 1]], whole[:5], [whole[5]]]
    assert full[:-1] == whole
    assert "the context is full" in full[-1]
    assert rows[0][2] not in rows[1]
    assert [list(row) for row in zip(*batch, strict=True)] == [
        rows[0][:first_stop] + [None] * (6 - first_stop),
        rows[1],
    ]
    assert "out of range" in bad
    assert after == whole[:3]


def test_stopping_leaves_carried_state_at_what_was_delivered(call, bundle_of):
    whole = greedy(decoders.hybrid(), PROMPT, 24)
    stop = max(at for at in range(22) if whole[at] not in whole[:at])
    ends = [(1, {}), (3, {}), (6, {}), (13, {}), (6, {"max_tokens": 6}), (stop + 1, {"stop_tokens": [whole[stop]]})]
    calls, expected = [], []
    for count, options in ends:
        calls += [(PROMPT, options, None if options else count)]
        calls += [plain_run(whole[at - 1], len(PROMPT) + at) for at in (count, count + 1)]
        expected += [whole[: count - ("stop_tokens" in options)], [whole[count]], [whole[count + 1]]]
    calls += [(PROMPT, {}, 5), (PROMPT + whole[:5], {}, 4), plain_run(500, len(PROMPT) + 9), (PROMPT, {}, 3)]
    *answers, first, turn, (bad,), again = call(bundle_of(decoders.hybrid), calls)
    assert answers == expected
    assert (first + turn, again) == (whole[:9], whole[:3])
    assert "out of range" in bad


@pytest.mark.parametrize("budget", [None, 1e9])
def test_a_turn_goes_on_from_the_carried_state_of_a_stream_that_was_left(bundle_of, budget):
    whole = greedy(decoders.hybrid(), PROMPT, 12)
    with load(bundle_of(decoders.hybrid), memory_budget=budget) as model:
        stream = generate(model, PROMPT, temperature=0)
        assert [next(stream) for _ in range(6)] == whole[:6]
        turn = generate(model, PROMPT + whole[:6], temperature=0, chunk_tokens=1, max_tokens=1)
        runs, run = [], model._run
        model._run = lambda *arguments: runs.append(1) or run(*arguments)
        assert (list(turn), len(runs)) == ([whole[6]], 1)
        with pytest.raises(InputError, match="another call has used"):
            next(stream)


@pytest.mark.parametrize("decoder", [decoders.grouped, decoders.hybrid])
def test_calibration_leaves_the_state_within_a_stream_and_after_it(deno, bundle_of, tmp_path, decoder):
    bundle = shutil.copytree(bundle_of(decoder), tmp_path / "dist")
    description = json.loads((bundle / "model.json").read_text())
    description["kernels"][0]["variants"].append({"offer": 9})  # with nothing to try, nothing would run
    (bundle / "model.json").write_text(json.dumps(description))
    script = """async (url, prompt) => {
      const [{ load }, { generate }, { calibrate }] = await Promise.all(
        ["index", "generate", "calibrate"].map((name) => import(`${url}runtime/${name}.js`)));
      const model = await load(url, { cache: false }), ids = [...prompt];
      const row = (length, value) => ({ data: Array(length).fill(value), shape: [1, length] });
      const disturb = (n) =>
        calibrate(model, { input_ids: row(n, 5), attention_mask: row(ids.length - 1 + n, 1) }, { seconds: 99 });
      for await (const token of generate(model, prompt, { temperature: 0, maxTokens: 8 }))
        if (ids.push(token) === prompt.length + 3) await disturb(2).catch((error) => {
          if (error.name !== "InputError") throw error; // no run can go on from carried state that is ahead
        });
      await disturb(3);
      ids.push(...(await Array.fromAsync(generate(model, ids, { temperature: 0, maxTokens: 4 }))));
      return (model.dispose(), ids.slice(prompt.length));
    }"""
    assert deno.call(script, deno.url(bundle), PROMPT) == greedy(decoder(), PROMPT, 12)


def test_an_encoder_runs_once_for_each_call(call, bundle_of):
    sounds = [random_array((1, length, 8)) * 2 for length in (5, 3)]
    calls = [(PROMPT[:4], {"max_tokens": 8, "inputs": {"sound": sound}}, None) for sound in sounds]
    states = [session(decoders.encoder()).run(None, {"sound": sound})[0] for sound in sounds]
    wanted = [greedy(decoders.merged(), PROMPT[:4], 8, encoder_hidden_states=each) for each in states]
    assert wanted[0] != wanted[1]
    assert call(bundle_of(decoders.merged, encoder=decoders.encoder), calls) == wanted


def test_a_decoder_that_takes_embeddings(call, bundle_of):
    source, other = decoders.with_embeddings(), PROMPT[::-1]
    (given,) = session(decoders.embedder()).run(None, {"input_ids": np.array([other])})
    calls = [
        (PROMPT, {"max_tokens": 8, "chunk_tokens": 4}, None),
        (PROMPT, {"max_tokens": 8, "inputs": {"inputs_embeds": given}}, None),
        ([PROMPT[:3], PROMPT], {"max_tokens": 4}, None),
    ]
    own, replaced, batch = call(bundle_of(decoders.with_embeddings, embed=decoders.embedder), calls)
    assert (own, replaced) == (greedy(source, PROMPT, 8), greedy(source, other, 8))
    assert np.transpose(batch).tolist() == [greedy(source, PROMPT[:3], 4), own[:4]]


def test_penalties_count_the_tokens_behind_embeddings(call, bundle_of):
    def penalized(logits, tokens, prompt):
        seen = np.isin(np.arange(len(logits)), tokens)
        logits = np.where(seen, np.where(logits > 0, logits / 3, logits * 3), logits)
        return logits - 2 * np.bincount(tokens[len(prompt) :], minlength=len(logits))

    source, bundle = decoders.with_embeddings(), bundle_of(decoders.with_embeddings, embed=decoders.embedder)
    prompts, options = [PROMPT[:3], PROMPT], {"max_tokens": 12, "repetition_penalty": 3, "frequency_penalty": 2}
    wanted = [greedy(source, ids, 12, adjust=penalized) for ids in prompts]
    assert wanted[1] != greedy(source, PROMPT, 12)
    (embeddings,) = session(decoders.embedder()).run(None, {"input_ids": np.array([PROMPT])})
    by_hand = {"inputs_embeds": embeddings, "attention_mask": np.ones((1, 7), "int64"), "temperature": np.float32(0)}
    by_hand |= {"position_ids": np.arange(7)[None]}
    penalty = {"repetition_penalty": np.float32(3)}
    calls = [
        (None, by_hand | penalty, None),
        (None, by_hand | {"ids_of_embeddings": np.array([PROMPT[:2]], "int32")}, None),
        (None, by_hand | penalty | {"ids_of_embeddings": np.array([PROMPT], "int32")}, None),
        (PROMPT, options | {"chunk_tokens": 4}, None),
        (prompts, options, None),
    ]
    (unknown,), (short,), first, alone, batch = call(bundle, calls)
    assert "give the input ids_of_embeddings" in unknown
    assert "[1, 7] tokens" in short
    assert (first, alone, np.transpose(batch).tolist()) == (wanted[1][:1], wanted[1], wanted)
    assert call(bundle, [(None, by_hand, None)]) == [greedy(source, PROMPT, 1)]


def test_a_call_computes_only_what_the_cache_lacks(bundle_of, monkeypatch):
    steps, submit = [], Executor.submit
    monkeypatch.setattr(Executor, "submit", lambda *arguments: steps.append(1) or submit(*arguments))
    with load(bundle_of(decoders.grouped)) as model:

        def count(ids, most):
            steps.clear()
            tokens = list(generate(model, ids, max_tokens=most, temperature=0, chunk_tokens=1))
            assert tokens == greedy(decoders.grouped(), ids, most)
            return len(steps), tokens

        first, answer = count(PROMPT, 5)
        turn, edit, retry = count([*PROMPT, *answer, 9], 1), count([*PROMPT[:5], 8], 1), count(PROMPT[:5], 1)
        assert (first, turn[0], edit[0], retry[0]) == (11, 2, 1, 1)

        stream = generate(model, PROMPT, temperature=0)
        next(stream)
        count(PROMPT[:2], 1)
        with pytest.raises(InputError, match="another call has used"):
            next(stream)


IN_A_PAGE = """async (url, spyUrl, ids) => {
  const { load } = await import(url + "runtime/index.js");
  const { generate } = await import(url + "runtime/generate.js");
  const spy = await (await import(spyUrl)).spiedDevice();
  const model = await load(url, { cache: false, device: spy.device });
  const stop = new AbortController();
  const tokens = [];
  const stream = generate(model, ids, { temperature: 0, signal: stop.signal });
  const take = async (count) => { while (count--) tokens.push((await stream.next()).value); };
  await take(12);
  const calls = await spy.count(() => take(20));
  stop.abort();
  const aborted = await stream.next().catch((error) => error.name);
  const turn = await spy.count(async () => {
    for await (const token of generate(model, [...ids, ...tokens], { temperature: 0, maxTokens: 1, chunkTokens: 1 }))
      tokens.push(token);
  });
  model.dispose();
  return { tokens, calls, aborted, turn };
}"""


def test_in_a_page_a_step_makes_nothing_and_a_signal_stops_it(chromium, bundle_of):
    bundle = bundle_of(decoders.grouped)
    found = chromium.call(IN_A_PAGE, chromium.url(bundle), chromium.url(HERE) + "spy.mjs", PROMPT * 6)
    assert (found["tokens"], found["aborted"]) == (greedy(decoders.grouped(), PROMPT * 6, 33), "AbortError")
    assert list(found["calls"]) in ([], ["submit"])
    assert found["turn"]["submit"] <= 3  # the batches of one run


def test_python_generates_in_a_browser(bundle_of):
    expected = greedy(decoders.with_positions(), PROMPT, 6)
    with load(bundle_of(decoders.with_positions), device="chromium") as model:
        assert next(generate(model, PROMPT, temperature=0)) == expected[0]
        assert list(generate(model, np.array(PROMPT), max_tokens=6, temperature=0, top_k=0)) == expected
        with pytest.raises(ZeroDivisionError):
            next(generate(model, PROMPT, mask=lambda *_: [1 // 0]))
        options = {"max_tokens": 3, "temperature": 0, "log_probabilities": True, "logit_bias": {11: 99, 12: 50}}
        options |= {"suppress_tokens": [11], "mask": lambda answer, row: [20 + row] if len(answer) == 1 else None}
        steps = list(generate(model, [PROMPT, PROMPT[:2]], **options))
        assert [[each.token for each in step] for step in steps] == [[12, 12], [20, 21], [12, 12]]
        assert steps[1][0].log_probability == pytest.approx(0, abs=1e-5)
