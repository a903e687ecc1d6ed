"""Cuts from a stream the lines that may explain a failure. Everything else is only scanned, never decoded.

Every signal is sent with its surroundings, unless its whole passage repeats earlier ones. Those are counted, and the
last of them is sent all the same. So which lines decide does not depend on chunks, silences or restarts.
"""

import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from time import monotonic
from typing import Any

import orjson

from gpuwhy_schemas.logs import FRAME, LINES_AFTER, LINES_BEFORE, RANK_FIELDS, Excerpt, Line
from gpuwhy_tailer.held_lines import HELD_BYTES, HeldLines, complaint_in
from gpuwhy_tailer.parsing.json_lines import unfold
from gpuwhy_tailer.parsing.lines import (
    LONGEST_LINE,
    Origin,
    clean,
    read_line,
    storable,
    without_endless_lines,
    written_at,
)
from gpuwhy_tailer.passages import VARYING, Hit, Passage, RawLine, Repetition
from gpuwhy_tailer.signatures.catalogue import Catalogue

QUIET_LINES = 8
"""This many lines with no signal and no frame end a passage. They show whether the work went on."""
LONG_PASSAGE, LONGEST_PASSAGE = 100, 3000
"""In a flood, a passage ends where its first signal comes again after so many lines, or else at the longest."""
NEW_EPISODE_S = 600
"""After this long with no signal, an error is news again."""
HELD_BACK_S = 10
"""While a log repeats itself, the newest repeat is sent this often."""
NEWEST_LINES = 10
EXCERPT_LINES = 50
"""So many of the longest lines still fit in one NATS message."""

# What a stream may send in a minute beside its passages.
ORDINARY_LINES = 20
ORDINARY_KERNEL_LINES = 3000
PROMPT_SILENCES = 5
"""Further silences in a minute are reported only once they have lasted."""

_ALLOWANCE_S = 60

_LARGE_BLOCK_BYTES = 500_000
"""Only a saved log is read in blocks as large as this."""
_LAST_WORDS_BYTES = 2000
_CODE_BYTES = 40
"""A code that matters follows a hit within so many bytes."""
_MOST_CACHED_HITS = 2000
_FRAME = re.compile(FRAME.encode())
_RANK_AND_NUMBERS = re.compile(rb"(?i)rank ?\d+|(?:SeqNum=|work: |GUID )-?\d+")
_TELLING_FIELDS = ("xid", "pci", "pid", "part")


@dataclass(frozen=True)
class Block:
    """Whole lines, scanned. Scanning is most of the work, and blocks can be scanned side by side."""

    data: bytes
    hits: list[tuple[int, int]]
    lines: int

    @classmethod
    def scan(cls, data: bytes, catalogue: Catalogue) -> "Block":
        data = without_endless_lines(unfold(data if data.endswith(b"\n") else data + b"\n"), catalogue)
        if len(data) < _LARGE_BLOCK_BYTES:
            return cls(data, catalogue.scan(data), data.count(b"\n"))
        import numpy  # It saves 2 s on a 4 GB log, but would add 10 MB to every recorder.

        return cls(data, catalogue.scan(data), int(numpy.count_nonzero(numpy.frombuffer(data, numpy.uint8) == 10)))


class Excerpter:
    def __init__(
        self,
        catalogue: Catalogue,
        source: str,
        stream: str,
        *,
        ambient: bool = False,
        state: str | None = None,
        brief: bool = False,
    ) -> None:
        """With `brief`, the routine lines that open a passage are left out. That is for the logs of many ranks."""
        self._catalogue, self._brief = catalogue, brief
        self._blank = Excerpt(source=source, stream=stream, ambient=ambient, lines=[])
        self._count = 0
        self._origin = Origin()
        self._last_words = b""
        self._held = HeldLines()
        self._passage: Passage | None = None
        self._previous: Passage | None = None
        """The repeat before the passage, if both are held back."""
        self._quiet = 0
        """Lines since the passage's last signal or frame."""
        self._passage_time: float | None = None
        self._last_time: float | None = None
        self._repetition = Repetition()
        self._left_out: dict[tuple[int, bytes], tuple[RawLine, int]] = {}
        """By their example's number, and what a rank said: the last of the lines left out, and how many they are."""
        self._out: list[tuple[RawLine, int, int | None]] = []
        self._release_at = self._refill_at = 0.0
        self._ordinary = self._silences = 0
        self._owes_a_line = self._had_signal = False
        self._sent_alone: dict[str, Hit] = {}
        self._hits: dict[int, Hit | None] = {}
        if state:
            self._restore(orjson.loads(state))

    def state(self) -> str:
        """Enough to go on after a restart. The lines that were not sent are in it, so they outlive a power cut."""
        passage = self._passage
        held_back = [each for each in (self._previous, passage) if each and each.sent is None]
        unsent = [raw for each in held_back for raw in (*each.before, *each.lines)]
        repeats = [(raw, count, example) for (example, _), (raw, count) in self._left_out.items()]
        groups = [(raw, 1, None) for raw in self._held], [(raw, 1, None) for raw in unsent] + repeats
        lines = [
            [
                (number, text, origin.time, origin.own_stamps, origin.writer, count, example)
                for ((number, _, origin), count, example), text in zip(
                    group, storable([line[1] for line, _, _ in group], self._catalogue), strict=True
                )
            ]
            for group in groups
        ]
        following = max(0, LINES_AFTER - self._quiet) if passage else 0
        trouble = [self._complaint]
        packed = b64encode(zlib.compress(orjson.dumps([*lines, self._owes_a_line, trouble]), level=1))
        return orjson.dumps([self._count, following, packed.decode()]).decode()

    def _restore(self, state: list[Any]) -> None:
        self._count, following, packed = state
        held: list[Any]
        unsent: list[Any]
        if isinstance(packed, list):  # Release 0.1.0 kept only the newest lines.
            held, unsent = [[*line, None, 1, None] for line in packed], []
        else:
            held, unsent, self._owes_a_line, trouble = orjson.loads(zlib.decompress(b64decode(packed)))
            self._last_words = "".join(trouble).encode()
        held, self._out = (
            [
                ((number, text.encode(), Origin(time, own_stamps, writer=writer)), count, example)
                for number, text, time, own_stamps, writer, count, example in group
            ]
            for group in (held, unsent)
        )
        for (number, raw, origin), *_ in held:
            self._held.add([raw], number, origin)
        self._send_held(NEWEST_LINES)
        if following:
            self._passage, self._quiet = Passage([], sent=0), LINES_AFTER - following

    @property
    def holds_back(self) -> bool:
        """Whether `pause(impatient=True)` has more to say."""
        return (self._passage is not None and self._passage.sent is None) or self._owes_an_end

    @cached_property
    def _complaint(self) -> str:
        return complaint_in(self._last_words)

    @property
    def _owes_an_end(self) -> bool:
        return not self._blank.ambient and not self._owes_a_line and bool(self._complaint)

    def feed(self, data: bytes, origin: Origin, *, sample: bool = True) -> list[Excerpt]:
        return self.take(Block.scan(data, self._catalogue), origin, sample=sample) if data else []

    def take(self, block: Block, origin: Origin, *, sample: bool = True) -> list[Excerpt]:
        if monotonic() > self._refill_at:
            self._ordinary, self._silences, self._refill_at = 0, 0, monotonic() + _ALLOWANCE_S
        self._origin = origin
        self._last_words = (self._last_words + block.data[-_LAST_WORDS_BYTES:])[-_LAST_WORDS_BYTES:]
        vars(self).pop("_complaint", None)
        data, last_number, done = block.data, self._count + block.lines, 0
        for start, end, hit in self._signals(block):
            if hit.alone:
                done = self._send_alone(hit, data, done, end + 1)
                continue
            if done < start and (done := self._follow(data, done, start)) < start:
                self._hold(data, done, start, self._count + data.count(b"\n", done, start))
            self._add_signal(hit, data[start:end])
            done = end + 1
        self._hold(data, self._follow(data, done, len(data)), len(data), last_number)
        if origin.time:
            if sample or self._owes_a_line:
                self._send_newest()
            self._release(impatient=False)
        return self._excerpts()

    def _send_alone(self, hit: Hit, data: bytes, done: int, end: int) -> int:
        """The line before `end` is an ordinary one, but is sent if it says something new."""
        if hit == self._sent_alone.get(hit.signature):
            return done
        if (done := self._follow(data, done, end)) < end:
            self._hold(data, done, end, self._count + data.count(b"\n", done, end))
            self._send_held(1)
            self._sent_alone[hit.signature] = hit
        return end

    def pause(self, *, impatient: bool = False, ended: bool = False) -> list[Excerpt]:
        """The output fell silent, has stayed so, or ended. An unknown program is judged by its last words."""
        self._silences += self.holds_back
        prompt = ended or impatient or self._silences <= PROMPT_SILENCES
        self._release(impatient=prompt)
        if at_end := ended or (prompt and self._owes_an_end):
            self._send_held(len(self._lines_before()))
        self._hits.clear()
        excerpts = self._excerpts()
        if at_end and not self._blank.ambient:
            self._owes_a_line = True  # So that it is heard at once if those were not the last words.
            update: dict[str, object] = {"at_end": True, "historic": self._origin.historic, "job": self._origin.job}
            update |= {"end_line": self._count, "end_time": self._last_time}
            excerpts.append(self._blank.model_copy(update=update))
        return excerpts

    def start_afresh(self) -> None:
        """Another job writes from here on, and its errors repeat nobody's."""
        self._repetition.forget()
        self._sent_alone.clear()

    def _signals(self, block: Block) -> Iterator[tuple[int, int, Hit]]:
        """The start, end and kind of each line whose signature is worth an excerpt."""
        data, end = block.data, -1
        for offset, _ in block.hits:
            if offset > end:
                start, end = data.rfind(b"\n", 0, offset) + 1, data.find(b"\n", offset)
                # In a flood, lines differ in their stamps and counters.
                alike = data[start:end].translate(None, VARYING), data[offset : min(end, offset + _CODE_BYTES)]
                if (key := hash(alike)) not in self._hits:
                    if len(self._hits) > _MOST_CACHED_HITS:
                        self._hits.clear()
                    self._hits[key] = self._hit(data[start:end])
                if hit := self._hits[key]:
                    yield start, end, hit

    def _hit(self, raw: bytes) -> Hit | None:
        text = clean(raw, self._catalogue)
        if not (signature := self._catalogue.match(text)) or signature.role == "harmless":
            return None
        fields = signature.fields(text)
        boot, alone = signature.kernel and signature.role == "fact", signature.is_sent_alone
        telling = tuple(fields.values() if alone else map(fields.get, _TELLING_FIELDS))
        return Hit(signature.id, telling, boot, bool(fields.keys() & RANK_FIELDS), alone)

    def _add_signal(self, hit: Hit, raw: bytes) -> None:
        self._count += 1
        line, passage = (self._count, raw, self._origin), self._passage
        if not passage or not passage.hits or self._quiet >= QUIET_LINES or _is_full(passage, hit):
            passage = self._begin(line)
        passage.lines.append(line)
        passage.hits.append((hit, line))
        self._quiet = 0
        if self._repetition.is_new(hit) or passage.sent is not None:
            self._send(passage)

    def _begin(self, first: RawLine) -> Passage:
        """A repeat that is held back gives way to the next passage, and is counted."""
        last, before = self._passage, self._lines_before()
        if last and last.hits and self._quiet < QUIET_LINES:
            self._judge(last)
        written = written_at(first[1], first[2], self._catalogue)
        if written and self._passage_time and abs(written - self._passage_time) > NEW_EPISODE_S:
            self._release(impatient=True)
            self._repetition.forget()
        if last and last.sent is None:
            if self._previous:
                self._leave_out(self._previous)
                last.before[:0] = self._previous.tail
            last.tail = last.lines[len(last.lines) - min(self._quiet, QUIET_LINES // 2) :]
            self._previous = last
        self._held = HeldLines()
        self._had_signal = True
        self._passage, self._passage_time = Passage(before), written or self._passage_time
        return self._passage

    def _lines_before(self) -> list[RawLine]:
        # Between passages, the routine lines show that the work recovered.
        return self._held.without_routine() if self._brief and not self._had_signal else list(self._held)

    def _judge(self, passage: Passage) -> None:
        passage.examples = self._repetition.earlier(passage)
        if not passage.examples:
            self._send(passage)

    def _leave_out(self, passage: Passage) -> None:
        for hit, line in passage.hits:
            said = b" ".join(_RANK_AND_NUMBERS.findall(line[1])) if hit.of_a_rank else b""
            example = (passage.examples or {})[hit], said
            self._left_out[example] = line, self._left_out.get(example, (line, 0))[1] + 1

    def _send(self, passage: Passage) -> None:
        if passage.sent is None:
            previous, self._previous = self._previous, None
            if previous:  # It is what stands before this one.
                self._send(previous)
            self._out += [(raw, count, example) for (example, _), (raw, count) in self._left_out.items()]
            self._left_out.clear()
            self._out += [(raw, 1, None) for raw in passage.before]
        self._out += [(raw, 1, None) for raw in passage.lines[passage.sent or 0 :]]
        passage.sent = len(passage.lines)

    def _release(self, *, impatient: bool) -> None:
        passage = self._passage
        if passage and passage.sent is None and (impatient or monotonic() > self._release_at):
            self._send(passage)
            self._release_at = monotonic() + HELD_BACK_S

    def _follow(self, data: bytes, position: int, until: int) -> int:
        """Add to the passage the lines that its last signal is still owed."""
        if not (passage := self._passage):
            return position
        while self._quiet < LINES_AFTER and position < until:
            end = data.find(b"\n", position)
            self._count += 1
            passage.lines.append((self._count, data[position:end], self._origin))
            is_frame = len(passage.lines) < LONGEST_PASSAGE and _FRAME.search(data, position, end)
            self._quiet = 0 if is_frame else self._quiet + 1
            position = end + 1
            if self._quiet == QUIET_LINES and passage.hits:
                self._judge(passage)
        if passage.sent is not None:
            self._send(passage)
            if self._quiet >= LINES_AFTER:
                self._passage = None
        return position

    def _hold(self, data: bytes, start: int, end: int, last_number: int) -> None:
        """Pass over data[start:end], but remember its last lines."""
        if start < end:
            start = max(start, data.rfind(b"\n", start, max(start, end - HELD_BYTES)) + 1)
            raws = data[start : end - 1].rsplit(b"\n", LINES_BEFORE)[-LINES_BEFORE:]
            if max(map(len, raws)) > LONGEST_LINE:
                raws = [raw if len(raw) <= LONGEST_LINE else clean(raw, self._catalogue).encode() for raw in raws]
            self._held.add(raws, last_number, self._origin)
        self._count = last_number

    def _send_held(self, most: int) -> None:
        self._out += [(raw, 1, None) for raw in self._held.take_newest(most)]

    def _send_newest(self) -> None:
        """The rate-limited tail of ordinary output. It is there to be read, and decides nothing."""
        limit = ORDINARY_KERNEL_LINES if self._origin.writer == "kernel" else ORDINARY_LINES
        most = min(len(self._held), max(limit - self._ordinary, self._owes_a_line))
        self._send_held(most)
        self._ordinary += most
        self._owes_a_line = False

    def _excerpts(self) -> list[Excerpt]:
        out, self._out = sorted(self._out, key=lambda entry: entry[0][0]), []
        excerpts = []
        for (historic, job), run in groupby(out, lambda entry: (entry[0][2].historic, entry[0][2].job)):
            lines = self._read(list(run))
            for start in range(0, len(lines), EXCERPT_LINES):
                update = {"lines": lines[start : start + EXCERPT_LINES], "historic": historic, "job": job}
                excerpts.append(self._blank.model_copy(update=update))
        return excerpts

    def _read(self, entries: list[tuple[RawLine, int, int | None]]) -> list[Line]:
        """A line with no stamp of its own was written with the stamped line before it, or else at its origin's time."""
        lines: list[Line] = []
        for (number, raw, origin), count, example in entries:
            line = read_line(number, raw, origin, self._catalogue)
            line.count, line.repeats = count, example
            if line.time is None and lines and lines[-1].number == number - 1:
                line.time = lines[-1].time
            line.time = line.time or origin.time
            lines.append(line)
        self._last_time = lines[-1].time
        return lines


def _is_full(passage: Passage, hit: Hit) -> bool:
    return len(passage.lines) >= (LONG_PASSAGE if hit == passage.hits[0][0] else LONGEST_PASSAGE)
