"""Turns a saved event log, in any form, into a text log."""

import re
from collections.abc import Iterator
from pathlib import Path

from gpuwhy_schemas.text import decode
from gpuwhy_tailer.windows import markup, pasted, tables
from gpuwhy_tailer.windows.events import in_order
from gpuwhy_tailer.windows.times import Clock

LONGEST_TEXT_BYTES = 500 << 20
"""Text is read whole. A full System log is 20 MB, and about five times that as XML."""
FIRST_BYTES = 16 << 10
"""Events begin within these."""
_SIGNS = [sign.encode() for sign in (*tables.KNOWN_SOURCES, "Provider", "TimeGenerated")]
_QUOTE_MARK = re.compile(rb"^> ?")
_DIRECTION_MARKS = dict.fromkeys(map(ord, "\ufeff\u200e\u200f\0"))
"""Event Viewer sprinkles them over its dates."""


def _plain(raw: bytes) -> str:
    line = decode(_QUOTE_MARK.sub(b"", raw))
    return line if line.isascii() else line.translate(_DIRECTION_MARKS).replace("\xa0", " ").replace("\u202f", " ")


def _text(data: bytes) -> str:
    return "\n".join(map(_plain, data.splitlines()))


def is_event_log(head: bytes) -> bool:
    if markup.is_evtx(head):
        return True
    first = head[:FIRST_BYTES]
    if not any(sign in first for sign in _SIGNS):
        return False
    return bool(tables.find_table(text := _text(head))) or pasted.holds_events(text)


def as_lines(path: Path, head: bytes, clock: Clock, damage: list[str]) -> Iterator[str]:
    if markup.is_evtx(head):
        yield from in_order(markup.from_evtx(path, damage))
        return
    if path.stat().st_size > LONGEST_TEXT_BYTES:
        raise ValueError(f"it has over {LONGEST_TEXT_BYTES >> 20} MB of Windows events. Save them as .evtx")
    text = _text(path.read_bytes())
    if table := tables.find_table(_text(head)):
        yield from in_order(table.events(text.splitlines(keepends=True), clock))
        return
    found = pasted.find_events(text, clock)
    yield from _other_lines(text, found)
    yield from in_order(event for *_, event in found)


def _other_lines(text: str, found: list[pasted.Found]) -> list[str]:
    """What was pasted around the events, such as a traceback. It keeps its line numbers."""
    pieces, done = list[str](), 0
    for start, end, _ in found:
        pieces += text[done:start], "\n" * text.count("\n", start, end)
        done = end
    rest = re.sub(r"</?Events?>|<\?xml[^<>]*>|Event\[\d+\]:?", "", "".join([*pieces, text[done:]])).rstrip()
    return rest.split("\n") if rest else []
