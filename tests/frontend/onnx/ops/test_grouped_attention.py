"""GroupQueryAttention: caches of every kind, and batches of unequal prompts."""

import numpy as np
import pytest

from tests.frontend.onnx.ops.checks import ints
from tests.passes.test_decoding import CONFIG, logits_without_cache
from tests.support import assert_matches_reference, compiled, model_from_text, random_array, random_inputs
from tests.support.llama import decoder, seeded_weights
from tests.support.reference import assert_close, reference_outputs
from webgpu_compile.runtime.errors import Error

TABLES = {"cos": np.cos(random_array((30, 8))), "sin": np.sin(random_array((30, 8)))}
OPERANDS = {"ids": "int64[b,s] ids", "bias": "float[b,1,s,t] bias", "counts": "int32[b] counts"}
GREEDY = {"temperature": 0, "top_k": 0, "top_p": 1, "seed": 0}
SHORT = {"batch": (1, 3), "tokens": (1, 6)}  # a kernel then has few variants


def grouped(attributes="", extra="", *, packed=False):
    """`extra` names the operands after total_sequence_length."""
    tokens = "float[b,s,128] q" if packed else "float[b,s,64] q, float[b,s,32] k, float[b,s,32] v"
    names = extra.replace(" ", "").split(",")
    given = "".join(f", {OPERANDS[name]}" for name in names if name in OPERANDS)
    text = f"""({tokens}, float[b,2,p,16] pk, float[b,2,p,16] pv, int32[b] last, int32 total {given})
        => (float[b,s,64] y, float[b,2,n,16] nk, float[b,2,n,16] nv) {{
        y, nk, nv = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2 {attributes}>
            ({'q, "", ""' if packed else "q, k, v"}, pk, pv, last, total {"," * bool(extra)} {extra}) }}"""
    weights = {name: each for name, each in {**TABLES, "sinks": random_array((4,))}.items() if name in names}
    return model_from_text(text, **weights)


def step(model, room, new, *lengths):
    feed = random_inputs(model, b=len(lengths), s=new, p=room, t=max(lengths))
    return feed | {"last": ints(*lengths, dtype="int32") - 1, "total": np.array(max(lengths), "int32")}


FORMS = [
    pytest.param(grouped(", do_rotary = 1, scale = 0.1", "cos, sin", packed=True), id="packed"),
    pytest.param(
        grouped(", do_rotary = 1, rotary_interleaved = 1, local_window_size = 3, softcap = 2.0", "cos, sin, ids, bias"),
        id="positions-bias-window",
    ),
    pytest.param(grouped(", local_window_size = 2", '"", "", "", "", sinks'), id="sinks"),
    pytest.param(grouped(", causal = 0, smooth_softmax = 1"), id="bidirectional"),
    pytest.param(grouped(", local_window_size = 0"), id="empty-window"),
]


@pytest.mark.parametrize("model", FORMS)
def test_every_kind_of_cache_matches_reference(model):
    growing = [(0, 5, 5, 5), (5, 1, 6, 6), (6, 3, 9)]
    unequal = [(0, 5, 2, 5), (5, 1, 6, 3)]
    fixed = [(12, 4, 4, 3), (12, 1, 5, 4), (12, 3, 8)]
    assert_matches_reference(model, *(step(model, *sizes) for sizes in growing + unequal + fixed))


@pytest.mark.parametrize("model", FORMS[1:4])
def test_unequal_prompts_continue_in_a_cache_on_the_gpu(model):
    with compiled(model, state=True) as loaded:
        for prompts in [(2, 5), (4,)]:
            caches = dict.fromkeys(("pk", "pv"), np.zeros((len(prompts), 2, 0, 16), "float32"))
            for turn in range(4):
                feed = step(model, turn, 1 if turn else max(prompts), *(each + turn for each in prompts))
                feed = {name: each * (turn + 1) if name in "qkv" else each for name, each in feed.items()}
                expected = reference_outputs(model, feed | caches)
                caches = {"pk": expected["nk"], "pv": expected["nv"]}
                assert_close(loaded.run({n: each for n, each in feed.items() if n not in caches})["y"], expected["y"])
            loaded.reset()


def test_chunks_padded_to_one_size():
    model = grouped(", do_rotary = 1", 'cos, sin, "", "", "", "", "", "", "", counts')
    feed = step(model, 12, 3, 7, 2) | {"counts": ints(3, 1, dtype="int32"), "total": np.array(12, "int32")}
    expected = reference_outputs(model, feed)
    with compiled(model) as loaded:
        actual = loaded.run(feed)
    for row, (count, length) in enumerate([(3, 7), (1, 2)]):
        assert_close(actual["y"][row, :count], expected["y"][row, :count])
        assert_close(actual["nk"][row, :, :length], expected["nk"][row, :, :length])


@pytest.mark.parametrize("state", [False, True])
def test_a_layer_borrows_the_cache_of_another(state):
    model = model_from_text(
        """(float[b,s,32] q, float[b,0,32] none, float[b,2,p,16] pk, float[b,2,p,16] pv, int32[b] last, int32 total)
        => (float[b,s,32] y, float[b,2,n,16] nk, float[b,2,n,16] nv) {
        h, nk, nv = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 2> (q, q, q, pk, pv, last, total)
        y, k, v = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 2>
            (h, none, none, nk, nv, last, total)
        }"""
    )
    caches = {}
    with compiled(model, state=state) as loaded:
        for sizes in [(0, 4, 4, 2), (4, 1, 5, 3)]:
            feed = step(model, *sizes) | caches
            expected = reference_outputs(model, feed)
            caches = {"pk": expected["nk"], "pv": expected["nv"]}
            assert_close(
                loaded.run({n: x for n, x in feed.items() if not state or n not in caches})["y"], expected["y"]
            )


def test_lengths_that_the_cache_cannot_have_are_errors():
    model = grouped()
    with compiled(model) as loaded:
        for sizes in [(3, 1, 6), (5, 3, 8, 2), (0, 4, 4, 0)]:
            with pytest.raises(Error, match=r"does not fit the cache|new tokens are only 4"):
                loaded.run(step(model, *sizes))


@pytest.fixture(scope="module")
def llama():
    return decoder(CONFIG, seeded_weights(CONFIG, deviation=0.2))


@pytest.mark.parametrize(("state", "gpu"), [(False, "integrated"), (True, "phone")])
def test_a_prompt_padded_on_the_left_gives_what_it_gives_alone(llama, state, gpu):
    ids = np.random.default_rng(0).integers(0, 101, (3, 9))
    padding = (3, 1, 5)
    mask = (np.arange(9) >= np.array(padding)[:, None]).astype("int64")
    caches = {} if state else {each.name: np.zeros((3, 2, 0, 16), "float32") for each in llama.graph.input[2:]}
    with compiled(llama, state=state, dims=SHORT, gpu_classes=gpu) as loaded:
        with pytest.raises(Error, match="each sequence on one side"):
            loaded.run({"input_ids": ids[:, :3], "attention_mask": ints(*[[1, 0, 1]] * 3), **caches})
        for start, end in [(0, 6), (6, 7), (7, 9)]:
            outputs = loaded.run({"input_ids": ids[:, start:end], "attention_mask": mask[:, :end], **caches})
            caches = {name: outputs[name.replace("past", "present")] for name in caches}
            for row, first in enumerate(padding):
                alone = logits_without_cache(llama, ids[row : row + 1, first:end])
                assert_close(outputs["logits"][row], alone[0], atol=1e-4)
        if state:
            with pytest.raises(Error, match="the total length is not"):
                loaded.run({"input_ids": ids[:, :1], "attention_mask": mask})


@pytest.mark.parametrize(("batch", "keepdims"), [("b", 1), (2, 0)])
def test_the_mask_is_found_behind_the_lengths_that_exporters_compute(batch, keepdims):
    model = model_from_text(
        f"""(float[{batch},4,32] q, int64[{batch},4] mask) => (float[{batch},4,32] y) {{
        sums = ReduceSum <keepdims = {keepdims}> (mask, one)
        less = Sub(sums, one)
        last = Cast <to = 6> (less)
        y, k, v = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 2>
            (q, q, q, "", "", last, four) }}""",
        one=ints(1),
        four=np.int32(4),
    )
    q, mask = random_array((2, 4, 32)), ints([0, 1, 1, 1], [1, 1, 1, 1])
    expected = reference_outputs(model, {"q": np.roll(q, -1, 1), "mask": np.roll(mask, -1, 1)})["y"]
    with compiled(model) as loaded:
        assert_close(loaded.run({"q": q, "mask": mask})["y"][0, 1:], expected[0, :3])


def test_a_token_is_never_drawn_from_padding(llama):
    model = grouped()
    feed = step(model, 0, 5, 2, 5)
    with compiled(model, sample="y") as loaded:
        tokens = loaded.run(feed | GREEDY)["token"]
    assert tokens.ravel().tolist() == reference_outputs(model, feed)["y"][[0, 1], [1, 4]].argmax(1).tolist()
    with (
        compiled(llama, state=True, sample="logits", dims=SHORT, gpu_classes="phone") as loaded,
        pytest.raises(Error, match="pad on the left"),
    ):
        loaded.run({"input_ids": ints([1, 2], [3, 0]), "attention_mask": ints([1, 1], [1, 0]), **GREEDY})
