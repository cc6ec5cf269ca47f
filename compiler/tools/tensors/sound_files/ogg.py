"""Whether an Ogg file is one whole stream. It states no length, but marks its first and last pages (RFC 3533)."""

from .lengths import LengthError

_HEADER_BYTES = 27  # the last of them counts the segments, whose sizes follow
_FIRST_PAGE, _LAST_PAGE = 2, 4
_TO_WAV = "`ffmpeg -i FILE NEW.wav`"


def check_ogg(ogg: bytes) -> None:
    at, has_ended = 0, False
    while 0 <= (at := ogg.find(b"OggS", at)) <= len(ogg) - _HEADER_BYTES:
        flags, table = ogg[at + 5], at + _HEADER_BYTES
        if has_ended and flags & _FIRST_PAGE:
            cause = "it holds several streams in a row, and only the first can be read"
            raise LengthError(cause, remedy=f"join them with {_TO_WAV}")
        body = table + ogg[table - 1]
        at = body + sum(ogg[table:body])
        has_ended = bool(flags & _LAST_PAGE) and at <= len(ogg)
    if not has_ended:
        remedy = f"copy or save it again; if it is a live recording that just stops, convert it with {_TO_WAV}"
        raise LengthError("it is cut off: its stream has no end", remedy=remedy)
