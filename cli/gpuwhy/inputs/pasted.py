"""Undoes what web pages, forums and chats do to a log. Every line keeps its number."""

import html
import re

from gpuwhy.inputs.files import Input

MOST_BYTES = 16 << 20
"""Nobody pastes more, and a longer log is not worth a copy for one such character."""

_LOOKALIKES = {**dict.fromkeys("\u00a0\u2007\u202f", " "), **dict.fromkeys("\u200b\u2060", "")}
_TYPOGRAPHY = str.maketrans("“”‘’", "\"\"''")
_FENCE = re.compile(r"(?m)^\ufeff? {0,3}(?:`{3,}(?:[\w+-]*(?=[ \r]*$))?|~~~[a-z]*(?=[ \r]*$))|`{3,}(?=[ \r]*$)")
_QUOTE_MARK = re.compile(r"(?m)^\ufeff?> ?")
_ENTITY = re.compile(r"&(?:quot|lt|gt|amp|nbsp|#39|#x27);")
_SIGNS = [sign.encode() for sign in (*_LOOKALIKES, "```", "~~~", "“", "&quot;", "&lt;", "&gt;", "&nbsp;", "&#")]


def is_pasted(file: Input, head: bytes) -> bool:
    # One byte is found many times faster than several.
    is_marked = head.startswith(b"> ") or any(sign[:1] in head and sign in head for sign in _SIGNS)
    return is_marked and file.path.stat().st_size <= MOST_BYTES


def cleaned(file: Input) -> bytes:
    text = file.path.read_bytes().decode(errors="surrogateescape")
    if "<" not in text:  # Or else nothing escaped it, and the entities are its own.
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    if all(_QUOTE_MARK.match(line) for line in text.split("\n") if line.strip()):
        text = _QUOTE_MARK.sub("", text)
    for lookalike, plain in _LOOKALIKES.items():
        text = text.replace(lookalike, plain)
    if "File “" in text:  # No traceback has these quotes, so a forum set them all.
        text = text.translate(_TYPOGRAPHY)
    return _FENCE.sub("", text).encode(errors="surrogateescape")
