"""Keeps an excerpter for each stream: gives it whole lines, tells it of silences, and saves its state."""

import json
import time
import uuid
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from gpuwhy_schemas.activity import Progress
from gpuwhy_schemas.logs import Excerpt
from gpuwhy_schemas.secrets import mask
from gpuwhy_schemas.text import encodable
from gpuwhy_tailer.excerpts import Excerpter
from gpuwhy_tailer.pace import Pace, StepReader
from gpuwhy_tailer.parsing.lines import LONGEST_LINE, Origin, clean
from gpuwhy_tailer.plugin import Chunk
from gpuwhy_tailer.signatures.catalogue import Catalogue

SILENCE_S = 1.0
UNFINISHED_LINE_S = 10.0
MOST_AMBIENT_STREAMS = 2000
CROWD = 100
"""While more logs than this are speaking, as at a first start, no ordinary lines are sampled from their past."""
_PREFIX = "stream/"


@dataclass
class _Saved:
    source: str
    ambient: bool
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    excerpter: str | None = None
    """Its state, until that changes. Most silences change nothing."""
    unfinished: str = ""
    shown: bool = False
    """The unfinished line was fed as it stood."""
    paused: bool = False
    time: float | None = None
    pace: dict[str, Any] = field(default_factory=dict)


class Stream:
    def __init__(self, catalogue: Catalogue, saved: _Saved) -> None:
        self._catalogue, self.saved = catalogue, saved
        self._excerpter = Excerpter(catalogue, saved.source, saved.id, ambient=saved.ambient, state=saved.excerpter)
        self._unfinished = saved.unfinished.encode(errors="surrogateescape")
        self._origin = Origin(time=saved.time)
        self._steps = StepReader(saved.source, Pace(**saved.pace))
        self.heard = time.monotonic()

    def state(self) -> str:
        unfinished = mask(self._unfinished.decode(errors="surrogateescape"))
        self.saved.excerpter = self.saved.excerpter or self._excerpter.state()
        now = {"unfinished": unfinished, "time": self._origin.time}
        return json.dumps(vars(self.saved) | now | {"pace": vars(self._steps.pace)})

    def feed(self, data: bytes, origin: Origin, *, sample: bool = True) -> list[Excerpt | Progress]:
        progress = self._steps.feed(data, origin)
        if self.saved.shown and data.startswith((b"\n", b"\r")):
            self._unfinished, data = b"", data.removeprefix(b"\r").removeprefix(b"\n")
        self.saved.shown = self.saved.paused = False
        self.saved.excerpter = None
        self._origin, self.heard = origin, time.monotonic()
        data = self._unfinished + data
        end = data.rfind(b"\n") + 1
        self._unfinished = data[end:]
        if len(self._unfinished) > 2 * LONGEST_LINE:
            # Of an endless line or progress bar, keep what matters so far, and the end, where a hit may be cut in two.
            whole_drawings = data[-LONGEST_LINE // 2 :].split(b"\r", 1)[-1]
            self._unfinished = clean(self._unfinished, self._catalogue).encode() + b"\r" + whole_drawings
        return [*self._excerpter.feed(data[:end], origin, sample=sample), *progress]

    @property
    def holds_text(self) -> bool:
        """A progress bar is left alone, since each showing of an unfinished line takes up a line number."""
        unfinished = bool(self._unfinished) and not self.saved.shown and b"\r" not in self._unfinished
        return unfinished or self._excerpter.holds_back

    def end_job(self) -> list[Excerpt | Progress]:
        """Its writer is gone, though another may come."""
        excerpts = self.pause(ended=True)
        self._excerpter.start_afresh()
        self._steps.pace = Pace()
        return excerpts

    def pause(self, *, ended: bool = False, impatient: bool = False) -> list[Excerpt | Progress]:
        return [*self._pause_lines(ended=ended, impatient=impatient), *self._steps.pause()]

    def _pause_lines(self, *, ended: bool, impatient: bool) -> list[Excerpt]:
        excerpts = []
        if self._unfinished and not self.saved.shown:
            signature = self._catalogue.match(clean(self._unfinished, self._catalogue))
            if ended or (impatient and b"\r" not in self._unfinished) or (signature and signature.wakes):
                excerpts = self._excerpter.feed(self._unfinished + b"\n", self._origin)
                self._unfinished = self._unfinished.rpartition(b"\r")[2]
                self.saved.shown, self.saved.paused, self.saved.excerpter = True, False, None
        excerpts += self._excerpter.pause(ended=ended, impatient=impatient)
        if excerpts:
            self.saved.excerpter = None
        if self.saved.paused and not (ended or impatient) and not any(excerpt.lines for excerpt in excerpts):
            return []  # The correlator knows of this silence already.
        self.saved.paused = True
        return excerpts


class Streams:
    def __init__(self, catalogue: Catalogue, saved: dict[str, str]) -> None:
        self._catalogue = catalogue
        found = [(key, _Saved(**json.loads(text))) for key, text in saved.items() if key.startswith(_PREFIX)]
        found.sort(key=lambda entry: entry[1].time or 0)
        self._streams = {key: Stream(catalogue, state) for key, state in found}
        self._changed: set[str] = set()
        # Each of these is in the order that its streams were last heard.
        self._speaking = OrderedDict(self._streams)
        self._unfinished: OrderedDict[str, Stream] = OrderedDict()
        self._ambient = OrderedDict((key, stream) for key, stream in self._streams.items() if stream.saved.ambient)

    def take(self, chunk: Chunk) -> list[Excerpt | Progress]:
        key = _PREFIX + encodable(chunk.stream or chunk.source)
        excerpts = []
        if chunk.data:
            stream = self._drop(key) or Stream(self._catalogue, _Saved(encodable(chunk.source), chunk.ambient))
            self._streams[key] = self._speaking[key] = stream
            if stream.saved.ambient:
                self._ambient[key] = stream
            if len(self._ambient) > MOST_AMBIENT_STREAMS and (oldest := self._drop(next(iter(self._ambient)))):
                excerpts += oldest.pause()
            excerpts += stream.feed(
                chunk.data, chunk.origin, sample=not chunk.origin.historic or len(self._speaking) <= CROWD
            )
        if chunk.ended and (last := self._drop(key)):
            excerpts += last.pause(ended=True)
        return excerpts

    def end_job(self, source: str) -> list[Excerpt | Progress]:
        ended = {key: stream for key, stream in self._streams.items() if stream.saved.source == source}
        self._changed.update(ended)
        return [excerpt for stream in ended.values() for excerpt in stream.end_job()]

    @property
    def speaking(self) -> bool:
        return bool(self._speaking)

    def notice_silences(self) -> list[Excerpt | Progress]:
        excerpts = []
        for waiting, patience_s in ((self._speaking, SILENCE_S), (self._unfinished, UNFINISHED_LINE_S)):
            while waiting and time.monotonic() > next(iter(waiting.values())).heard + patience_s:
                key, stream = waiting.popitem(last=False)
                excerpts += stream.pause(impatient=waiting is self._unfinished)
                self._changed.add(key)
                if stream.holds_text and waiting is self._speaking:
                    self._unfinished[key] = stream
        return excerpts

    def changes(self) -> dict[str, str | None]:
        """The checkpoints that have moved since the last call."""
        changed, self._changed = self._changed, set()
        return {key: self._streams[key].state() if key in self._streams else None for key in changed}

    def _drop(self, key: str) -> Stream | None:
        self._changed.add(key)
        for index in (self._speaking, self._unfinished, self._ambient):
            index.pop(key, None)
        return self._streams.pop(key, None)
