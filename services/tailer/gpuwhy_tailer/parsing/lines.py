"""Turns the bytes of one log line into a `Line`: clean text, its prefix read, its signal attached."""

import time
from dataclasses import dataclass
from datetime import tzinfo

from gpuwhy_schemas.jobs import Job
from gpuwhy_schemas.logs import OWN_LINE, Line
from gpuwhy_schemas.secrets import is_plain, mask
from gpuwhy_schemas.text import decode
from gpuwhy_tailer.parsing.bars import not_finite_drawings
from gpuwhy_tailer.parsing.escapes import without_escapes
from gpuwhy_tailer.parsing.json_lines import readable
from gpuwhy_tailer.parsing.prefixes import PREFIX_CHARACTERS, Prefix, read_prefix
from gpuwhy_tailer.parsing.stamps import seconds
from gpuwhy_tailer.signatures.catalogue import Catalogue

LONGEST_LINE = 4000
ENDLESS_LINE = 32_000
"""A longer one is cut before anything else looks at it."""
CLOCK_AHEAD_S = 60
"""How far a live line's stamp may lie in the future."""


@dataclass(frozen=True)
class Origin:
    """What the source knows about a run of lines."""

    time: float | None = None
    own_stamps: bool = False
    """A line's own timestamp counts, and `time` only where there is none."""
    near: float | None = None
    """A time close to the lines', for stamps that lack a year. `time` serves if this is not given."""
    zone: tzinfo | None = None
    """For stamps that lack one. None is this machine's."""
    day_first: bool = False
    """For a date such as 03/04/2026."""
    host: str | None = None
    writer: str | None = None
    pid: int | None = None
    uptime_s: float | None = None
    historic: bool = False
    job: Job | None = None


def clean(raw: bytes, catalogue: Catalogue) -> str:
    """What a terminal would leave standing of the line, unless a redraw or its length would hide a hit."""
    raw = readable(raw.rstrip(b"\r\0 "))
    if b"\r" in raw or len(raw) > LONGEST_LINE:
        scan = catalogue.first_hits if len(raw) > ENDLESS_LINE else catalogue.scan
        found = [(hit, catalogue.signatures[hit[1]]) for hit in scan(raw)]
        hits = [hit for hit, each in found if each.wakes and not each.reports_a_value]
        value = next((each for _, each in found if each.reports_a_value), None)
        if value and not hits and b"\r" in raw:
            raw = not_finite_drawings(raw, value) or raw
        focus = min(hits, key=lambda hit: (hit[1], -hit[0]))[0] if hits else len(raw)
        start = raw.rfind(b"\r", 0, focus) + 1
        raw, focus = raw[start:].partition(b"\r")[0], focus - start
        if focus > LONGEST_LINE * 3 // 4 and len(raw) > LONGEST_LINE:
            raw = raw[: LONGEST_LINE // 4] + b" ... " + raw[focus - LONGEST_LINE // 2 :]
    return without_escapes(decode(raw[:LONGEST_LINE])).rstrip()


def without_endless_lines(block: bytes, catalogue: Catalogue) -> bytes:
    """Whole lines, the endless ones cleaned. A glance every so often finds them."""
    parts, done = [], 0
    for at in range(0, len(block) - ENDLESS_LINE, ENDLESS_LINE):
        if at >= done and (end := block.index(b"\n", at)) > at + ENDLESS_LINE:
            start = block.rfind(b"\n", 0, at) + 1
            parts += [block[done:start], clean(block[start:end], catalogue).encode()]
            done = end
    return b"".join([*parts, block[done:]]) if parts else block


def storable(raws: list[bytes], catalogue: Catalogue) -> list[str]:
    """The lines with their secrets masked. Most need no change, which one look at them all shows."""
    text = b"\n".join(raws).decode(errors="replace")
    is_clean = not any(sign in text for sign in ('{"', "\r", "\ufffd")) and without_escapes(text) == text
    if raws and is_clean and is_plain(text):
        return text.split("\n")
    return [mask(clean(raw, catalogue)) for raw in raws]


def _time(prefix: Prefix, origin: Origin) -> float | None:
    if not origin.own_stamps:
        return origin.time
    near = origin.near or origin.time or time.time()
    written = seconds(prefix.stamp, near, origin.zone, origin.day_first) if prefix.stamp else None
    # A wrong clock or zone would make it an earlier job's, or the latest incident for good.
    too_early = written and origin.job and origin.job.start and written < origin.job.start
    too_late = written and origin.time and written > time.time() + CLOCK_AHEAD_S
    return None if too_early or too_late else written


def written_at(raw: bytes, origin: Origin, catalogue: Catalogue) -> float | None:
    stamped = origin.own_stamps and _time(read_prefix(clean(readable(raw)[:PREFIX_CHARACTERS], catalogue)), origin)
    return stamped or origin.time


def read_line(number: int, raw: bytes, origin: Origin, catalogue: Catalogue) -> Line:
    text = mask(clean(raw, catalogue))
    prefix = read_prefix(text)
    return Line(
        number=number,
        time=_time(prefix, origin),
        uptime_s=origin.uptime_s or prefix.uptime_s,
        text=text,
        message_at=len(text) if OWN_LINE in text else prefix.end,
        host=origin.host or prefix.host,
        writer=origin.writer or prefix.writer,
        pid=origin.pid or prefix.pid,
        level=prefix.level,
        signal=catalogue.signal(text),
    )
