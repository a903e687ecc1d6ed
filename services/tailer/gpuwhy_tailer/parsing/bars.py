"""Keeps from a progress bar, which is one line drawn again and again, since when its loss has not been finite."""

import re

from gpuwhy_schemas.logs import REDRAWN, finite_report
from gpuwhy_schemas.text import decode
from gpuwhy_tailer.signatures.catalogue import Signature

LONGEST_DRAWING = 1000
"""No terminal is so wide, and three drawings still fit in a line."""
LOOKED_AT = 300
"""So many drawings from either end. A validation's bar may follow the training's in the same line."""


def not_finite_drawings(raw: bytes, signature: Signature) -> bytes | None:
    """The first and the last drawing of a value that was never finite again, and whatever was drawn last of all."""

    def quantity(drawing: bytes) -> str | None:
        return signature.fields(decode(drawing[:LONGEST_DRAWING])).get("not_finite")

    raw = raw.replace(REDRAWN.encode(), b"\r")
    ending = raw.rsplit(b"\r", LOOKED_AT)[-LOOKED_AT:]
    if not (name := next(filter(None, map(quantity, reversed(ending))), None)):
        return None
    was_finite = re.match(f"(?s).*{finite_report(name)}[^\r]*".encode(), raw)
    since = raw[was_finite.end() if was_finite else 0 :]
    first = next((each for each in since.split(b"\r", LOOKED_AT) if quantity(each) == name), None)
    if first is None:
        return None
    last = next(each for each in reversed(ending) if quantity(each) == name)
    return REDRAWN.encode().join(dict.fromkeys(each[:LONGEST_DRAWING].rstrip() for each in (first, last, ending[-1])))
