"""Chat with the model in dist/. Each line of standard input is a message."""

import random
import sys
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from tokenizers import Tokenizer

from webgpu_compile.runtime import Model, load

DIST = Path(__file__).with_name("dist")
END = "<|im_end|>"
SYSTEM = "<|im_start|>system\nYou are a helpful assistant."


class Conversation:
    """The keys and values of all that was said stay on the GPU, so each run takes only the new tokens."""

    def __init__(self, model: Model, tokenizer: Tokenizer, **sampling: float) -> None:
        self.model, self.tokenizer, self.sampling = model, tokenizer, sampling
        self.length = 0

    def feed(self, ids: list[int]) -> int:
        mask = np.ones((1, self.length + len(ids)), "int64")
        token = self.model.run({"input_ids": [ids], "attention_mask": mask, **self.sampling})["token"]
        self.length += len(ids)
        return int(token[0, 0])

    def answer(self, message: str, most_tokens: int) -> Iterator[str]:
        turn = f"{'' if self.length else SYSTEM}{END}\n<|im_start|>user\n{message}{END}\n<|im_start|>assistant\n"
        token = self.feed(self.tokenizer.encode(turn).ids)
        tokens: list[int] = []
        shown = ""
        while token != self.tokenizer.token_to_id(END) and len(tokens) < most_tokens:
            tokens.append(token)
            text = self.tokenizer.decode(tokens).rstrip("\ufffd")  # a character may span tokens
            yield text[len(shown) :]
            shown, token = text, self.feed([token])


@click.command(help=__doc__)
@click.option("--temperature", default=0.3, help="0 is greedy.")
@click.option("--top-k", default=50)
@click.option("--top-p", default=0.9)
@click.option("--seed", default=lambda: random.getrandbits(32), type=int)
@click.option("--most-tokens", default=512)
def main(most_tokens: int, **sampling: float) -> None:
    with load(DIST / "model") as model:
        conversation = Conversation(model, Tokenizer.from_file(str(DIST / "tokenizer.json")), **sampling)
        print("> ", end="", file=sys.stderr, flush=True)
        for line in sys.stdin:
            for piece in conversation.answer(line.strip(), most_tokens):
                print(piece, end="", flush=True)
            print(flush=True)
            print("> ", end="", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
