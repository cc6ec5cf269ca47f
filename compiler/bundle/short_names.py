"""Shortens the JavaScript runtime's inner names, which the minifier leaves as they are."""

import re
from collections.abc import Iterable, Mapping

_WORD = re.compile(r"#?[\w$]+")
_PRIVATE = re.compile(r"^  (?:static |async |get )*(#\w+)", re.MULTILINE)
# Only names with a later capital: a plain word may also stand in a message.
_DECLARED = re.compile(r"\b(?:function\*?|const|let|class) (\w+[A-Z]\w*)")
_STRING = re.compile(r'"[^"\n]*"')
# A property, or what may be an object's key.
_PROPERTY = re.compile(r"(?<!\.\.)\.(\w+)|(?<=[{,])(\w+)(?=[,}:])")
_IMPORT = re.compile(r"import\{[^}]*\}")
_EXPORT = re.compile(r"export (?=(?:async )?(?:function\*? ?|class )([\w$]+))")


def shortened(modules: Mapping[str, str], source: str, public: Iterable[str]) -> dict[str, str]:
    """Rename, in all minified `modules`, what `source` declares. No word of the `public` texts changes.

    `source` is the joined module before it was minified, with no comments.
    """
    bodies = _IMPORT.sub("", "\n".join(modules.values()))
    fixed = {name for pair in _PROPERTY.findall(bodies) for name in pair}
    for text in (*public, *_STRING.findall(source)):
        fixed.update(_WORD.findall(text))
    inner = dict.fromkeys(name for name in _DECLARED.findall(source) if name not in fixed)
    short = {name: f"#{_letters(i)}" for i, name in enumerate(dict.fromkeys(_PRIVATE.findall(source)))}
    short |= {name: f"${_letters(i)}" for i, name in enumerate(inner)}
    imported = set(_WORD.findall(" ".join(_IMPORT.findall("".join(modules.values())))))

    def rewritten(code: str) -> str:
        code = _EXPORT.sub(lambda match: "" if match[1] in inner and match[1] not in imported else match[0], code)
        return _WORD.sub(lambda word: short.get(word[0], word[0]), code).replace("/* @__PURE__ */ ", "")

    return {name: rewritten(code) for name, code in modules.items()}


def _letters(number: int) -> str:
    return chr(ord("a") + number % 26) + (_letters(number // 26 - 1) if number >= 26 else "")
