"""What the chat of `serve` asks of the server. The page generates, and the server turns text into tokens and back."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import msgspec

from webgpu_compile.runtime.errors import InputError

from ...devices.browser.wire import camel_case
from ...stages.workspace import Workspace
from .model import NoTextError, TextModel

_LONGEST_CONVERSATION = 2**20  # bytes, beyond which the tokenizer would keep the page waiting
_Tokens = list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]]


class _Message(msgspec.Struct):
    role: str
    content: str


class ChatCalls:
    """Each of `calls` takes a request's JSON."""

    def __init__(self, workspace: Workspace, tokenizer: Path | None) -> None:
        self._workspace, self._tokenizer = workspace, tokenizer
        self._text: TextModel | None = None
        self.calls = {"chat": self._describe, "encode": self._encode, "decode": self._decode}

    def _read(self) -> TextModel:
        self._text = self._text or TextModel(self._workspace, tokenizer=self._tokenizer)
        return self._text

    def _describe(self, _: bytes) -> dict[str, Any] | None:
        self._text = None  # a page that is loaded anew gets the latest build
        try:
            text = self._read()
        except NoTextError:
            return None
        return {
            "function": text.decoder.name,
            "hasTurns": text.has_turns,
            "continuesPrompt": text.continues_prompt,
            "firstTokens": text.first_tokens,
            "stopTokens": text.stop_tokens,
            "settings": {camel_case(name): value for name, value in text.settings.items()},
        }

    def _encode(self, request: bytes) -> list[int]:
        if len(request) > _LONGEST_CONVERSATION:
            raise InputError("This message is too long", remedy="shorten it")
        messages = msgspec.json.decode(request, type=Annotated[list[_Message], msgspec.Meta(min_length=1)])
        return self._read().encode(msgspec.to_builtins(messages))

    def _decode(self, request: bytes) -> str:
        tokens, before = msgspec.json.decode(request, type=tuple[_Tokens, _Tokens])
        return "".join(self._read().tokenizer.stream(tokens, before))
