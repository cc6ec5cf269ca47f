"""`generate` on each kind of decoder, against onnxruntime's loop."""

import numpy as np
import pytest

from tests.generation import decoders
from tests.generation.decoders import greedy
from tests.support import compiled, model_from_text, random_array
from webgpu_compile.runtime import InputError, generate

PROMPT = [3, 41, 7, 19, 30, 2, 11]


def take(model, ids, count, **options):
    return list(generate(model, ids, max_tokens=count, temperature=0, **options))


@pytest.mark.parametrize(
    ("make", "context", "why_no_padding"),
    [
        (decoders.without_positions, 40, "takes no position_ids"),
        (decoders.alternating, 40, None),
        (decoders.recurrent, None, None),
        (decoders.scattered, 24, "no attention mask"),
        (decoders.hybrid, None, None),
        (decoders.fused_hybrid, None, "does not keep the padding out of 'past_conv'"),
        (decoders.routed, 40, "no attention mask"),
        (decoders.grouped_of_fixed_size, 24, None),
    ],
)
def test_a_decoder_as_it_is_published(make, context, why_no_padding):
    source = make()
    with compiled(source, state=True, sample="logits") as model:
        answer = take(model, PROMPT, 9, chunk_tokens=3)
        assert answer == greedy(source, PROMPT, 9)
        turn = [*PROMPT, *answer, 5, 6]
        stream = generate(model, turn, temperature=0)
        assert [next(stream) for _ in range(4)] == greedy(source, turn, 4)
        edit = [*PROMPT[:4], 9, 8]
        assert take(model, edit, 5) == greedy(source, edit, 5)

        batch = [PROMPT[:2], PROMPT, PROMPT[3:]]
        if why_no_padding:
            with pytest.raises(InputError, match=why_no_padding):
                take(model, batch, 4)
            batch = [PROMPT[:4], PROMPT[3:]]
        assert np.transpose(take(model, batch, 4, chunk_tokens=3)).tolist() == [greedy(source, ids, 4) for ids in batch]

        assert model.description.functions[0].generation.context == context
        if context:
            long, got = (PROMPT * 6)[: context - 3], []
            with pytest.raises(InputError, match=f"context is full: the model holds {context} tokens"):
                got.extend(generate(model, long, temperature=0))
            assert got == greedy(source, long, 4)


def test_a_batch_is_refused_if_one_attention_would_see_the_padding():
    with (
        compiled(decoders.alternating(masks_window=False), state=True, sample="logits") as model,
        pytest.raises(InputError, match="does not keep the padding out of node 'up'"),
    ):
        take(model, [PROMPT[:2], PROMPT], 2)


def test_a_merged_decoder_refuses_what_its_branch_with_a_past_gets_wrong():
    past = {name: random_array((1, 1, 2, 8)) for name in ("key", "value", "encoder_key", "encoder_value")}
    inputs = {"encoder_hidden_states": random_array((1, 2, 8))} | {f"past_{name}": x for name, x in past.items()}
    with compiled(decoders.merged(), consts={"use_cache_branch": np.array([True])}, gpu_classes="cpu") as model:
        assert model.run({"input_ids": [[1]], **inputs})["logits"].shape == (1, 1, 50)
        with pytest.raises(InputError, match="right only for one token a run, and is given 4"):
            model.run({"input_ids": [[1, 2, 3, 4]], **inputs})


def test_only_the_last_position_gets_logits():
    head, bias = random_array((4, 3000)), random_array((3000,))
    text = """(float[b,n,4] x) => (float[b,n,3000] logits) {
        flat = Flatten<axis=2>(x)  z = Gemm(flat, head, bias)  rows = Shape<end=2>(x)  shape = Concat<axis=0>(rows, all)
        whole = Reshape(z, shape)  small = Div(whole, cap)  bent = Tanh(small)  logits = Mul(bent, cap) }"""
    x = random_array((2, 50, 4))
    source = model_from_text(text, head=head, bias=bias, all=np.array([3000]), cap=np.float32(30))
    with compiled(source, sample="logits") as model:
        token = model.run({"x": x, "temperature": 0, "top_k": 0, "top_p": 1})["token"]
        assert token.ravel().tolist() == (x[:, -1] @ head + bias).argmax(1).tolist()
        assert model.memory()["activation"] < 10 * 2 * 3000 * 4


def test_carried_state_is_not_held_twice():
    layers, size = range(8), 2**16
    inputs, outputs = (", ".join(f"float[{size}] {when}_{n}" for n in layers) for when in ("past", "present"))
    body = " ".join(f"present_{n} = Add(past_{n}, x{n})  x{n + 1} = ReduceMax(present_{n})" for n in layers)
    with compiled(model_from_text(f"(float[1] x0, {inputs}) => (x8, {outputs}) {{ {body} }}"), state=True) as model:
        assert [model.run({"x0": [1.0]})["x8"].item() for _ in range(3)] == [1, 9, 45]
        assert model.memory()["activation"] < 2 * 4 * size
