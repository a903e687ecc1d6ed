"""How a rank's saved log ends, in a form that is quick to compare with thousands of others."""

from dataclasses import dataclass

from gpuwhy_schemas.logs import LINES_BEFORE, Line
from gpuwhy_tailer.excerpts import Block
from gpuwhy_tailer.parsing.lines import Origin, read_line, written_at
from gpuwhy_tailer.passages import VARYING
from gpuwhy_tailer.signatures.catalogue import Catalogue

MOST_SIGNALS = 200
"""A host's ranks say less than this as they end. A flood is left to the excerpter."""


@dataclass(frozen=True)
class Outline:
    wording: int
    """A hash of the lines that a verdict could rest on, without their numbers, their order and their repeats."""
    signals: list[Line]
    time: float | None
    """Of the first signal, or of the last stamp before it."""


def waking_hits(block: Block, catalogue: Catalogue) -> list[tuple[int, int]]:
    return [hit for hit in block.hits if catalogue.signatures[hit[1]].wakes]


def outline(last: Block, lines_above: int, origin: Origin, catalogue: Catalogue) -> Outline | None:
    """Of a log whose signals are all in its `last` block. None if it has no signal, or a flood of them."""
    data, hits = last.data, waking_hits(last, catalogue)
    starts = sorted({data.rfind(b"\n", 0, offset) + 1 for offset, _ in hits})
    if not 0 < len(starts) <= MOST_SIGNALS:
        return None
    *above, _ = data[: starts[0]].rsplit(b"\n", LINES_BEFORE + 1)
    if lines_above and len(above) <= LINES_BEFORE:
        return None  # What led up to it is in another block.
    before = above[-LINES_BEFORE:]
    shapes = b"\n".join([*before, data[starts[0] :]]).translate(None, VARYING).split(b"\n")
    signals, number, counted = [], lines_above + last.lines + 1, len(data)
    for start in reversed(starts):
        number, counted = number - data.count(b"\n", start, counted), start
        signals.append(read_line(number, data[start : data.index(b"\n", start)], origin, catalogue))
    signals.reverse()
    return Outline(hash(frozenset(shapes)), signals, signals[0].time or _last_stamp(before, origin, catalogue))


def _last_stamp(raws: list[bytes], origin: Origin, catalogue: Catalogue) -> float | None:
    unstamped = set()
    for raw in reversed(raws):
        if (shape := raw.translate(None, VARYING)) not in unstamped and (time := written_at(raw, origin, catalogue)):
            return time
        unstamped.add(shape)
    return None
