"""Messages to and from a page: the length of some JSON, the JSON, then the byte strings that it points to.

`pages/wire.js` is the other end. Names from a model travel as values, never as keys, so none can pass for a pointer.
"""

import json
from typing import Any

POINTER = "$bytes"


def pack(message: object) -> bytes:
    blobs = bytearray()

    def pointer(value: Any) -> object:
        start = len(blobs)
        blobs.extend(value)
        return {POINTER: [start, len(blobs)]}

    text = json.dumps(message, default=pointer).encode()
    return b"".join([len(text).to_bytes(4, "little"), text, blobs])


def unpack(data: bytes) -> Any:
    start = 4 + int.from_bytes(data[:4], "little")
    blobs = memoryview(data)[start:]
    return json.loads(
        data[4:start], object_hook=lambda value: bytes(blobs[slice(*value[POINTER])]) if POINTER in value else value
    )


def camel_case(name: str) -> str:
    """A keyword of Python, as the page spells it."""
    first, *others = name.split("_")
    return first + "".join(map(str.capitalize, others))
