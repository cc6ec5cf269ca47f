"""With no `--input`, `run`, `bench` and `inspect` make up inputs that the model accepts."""

import importlib.resources

import numpy as np
import pytest

from tests.support import model_from_text, random_array, run_cli
from tests.support.samples import save

# As onnxruntime-genai's builder writes one: the mask covers the cache too, and even the heads' size is a name.
DECODER = """(float[batch,sequence,32] x, int64[batch,total] attention_mask,
              float[batch,2,past,kv_cache_dim] past_key, float[batch,2,past,kv_cache_dim] past_value)
    => (float[batch,sequence,32] y, float[batch,2,total,kv_cache_dim] key, float[batch,2,total,kv_cache_dim] value) {
    sums = ReduceSum(attention_mask, one)
    last = Sub(sums, one)
    lengths = Cast<to=6>(last)
    shape = Shape(attention_mask)
    width = Gather(shape, index)
    total = Cast<to=6>(width)
    y, key, value = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(
        x, x, x, past_key, past_value, lengths, total)
}"""
LENGTHS = """(float[1,new,32] x, float[1,2,past,16] k, float[1,2,past,16] v, int32[1] last, int32 total)
    => (float[1,new,32] y, float[1,2,all,16] key, float[1,2,all,16] value) {
    y, key, value = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(x, x, x, k, v, last, total)
}"""
MASKED = """(float[n,4] x, float[m,4] past, float[total,4] mask) => (y, present) {
    present = Concat<axis=0>(past, x)
    stacked = Concat<axis=1>(present, mask)
    y = Neg(stacked)
}"""
CASES = {
    "a decoder": (DECODER, [], ["--at", "sequence=3"]),
    "a decoder with its caches on the GPU": (DECODER, ["--state"], ["--at", "sequence=3"]),
    "a decoder, by its mask": (DECODER, [], ["--at", "total=9"]),
    "lengths as inputs": (LENGTHS, [], ["--at", "new=3"]),
    "lengths of a cache on the GPU": (LENGTHS, ["--state"], ["--at", "new=3"]),
    "a size that is a sum": (MASKED, [], ["--at", "n=3"]),
    "a sum with a cache's length": (MASKED, ["--state"], []),
    "a shape as an input": ("(float[n,6] x, int64[2] shape) => (y) { y = Reshape(x, shape) }", [], ["--at", "n=5"]),
    "fewer axes": ("(float[2,3,4] x, int64[2] shape) => (y) { y = Reshape(x, shape) }", [], []),
    "sizes that must add up": ("(float[7] x, int64[2] sizes) => (a, b) { a, b = Split(x, sizes) }", [], []),
    "an index into a short axis": ("(float[n] x, int64[9] i) => (y) { y = Gather(x, i) }", [], ["--at", "n=2"]),
    "a computed index": ("(int64[9] i) => (y) { j = Mul(i, i)  y = Gather(table, j) }", [], []),
}


@pytest.mark.parametrize("text, import_flags, flags", CASES.values(), ids=CASES)
def test_the_model_accepts_them(folder, text, import_flags, flags):
    model = model_from_text(text, one=np.array([1]), index=np.array(1), table=random_array((4, 3)))
    assert_accepts_them(save(model), import_flags, flags, build_flags=["--gpu-class", "cpu"])


def assert_accepts_them(path, import_flags, flags, build_flags=()):
    chain = ["import", path, *import_flags, "build", *build_flags, "export-params"]
    chain += ["run", "--check", *flags, "bench", "--time", 0.01, *flags, "inspect", *flags]
    run, bench, inspect = run_cli("--json", *chain).reports[-3:]
    assert run["check"]["passed"]
    assert all(np.prod(output["shape"]) > 0 for output in run["outputs"].values())
    assert bench["median_ms"] > 0
    assert inspect["functions"][0]["memory"]["activation"] > 0


@pytest.mark.models
@pytest.mark.parametrize(
    "family, precision, provider",
    [
        ("Llama", "int4", "webgpu"),
        ("Llama", "fp16", "cpu"),  # MultiHeadAttention, and values whose declared sizes are wrong
        ("Qwen2", "fp16", "webgpu"),
        ("Qwen3", "int4", "cpu"),  # accuracy_level=4
        ("Phi", "fp32", "cpu"),
        ("Gemma2", "fp32", "webgpu"),
    ],
)
def test_a_decoder_from_the_builder_of_onnxruntime_genai(folder, monkeypatch, family, precision, provider):
    import tokenizers
    import torch
    import transformers

    monkeypatch.syspath_prepend(importlib.resources.files("onnxruntime_genai") / "models")
    builder = importlib.import_module("builder")
    config = getattr(transformers, f"{family}Config")(
        vocab_size=96, hidden_size=128, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4, head_dim=32,
        num_key_value_heads=2, max_position_embeddings=512, pad_token_id=0, bos_token_id=1, eos_token_id=2,
    )  # fmt: skip
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained("source")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0}, []))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained("source")
    arguments = (None, "source", "built", precision, provider, "cache")
    builder.create_model(*arguments, **builder.parse_extra_options(*arguments, ["hf_token=false"]))
    for flags in ([], ["--state"]):
        assert_accepts_them("built/model.onnx", flags, [])
