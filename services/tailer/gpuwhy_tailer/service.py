"""The tailer: takes chunks from every log source in turn, and commits their excerpts with their positions."""

import logging
import math
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from queue import Empty, SimpleQueue
from typing import Literal

from gpuwhy_bus.heartbeats import Heartbeats
from gpuwhy_bus.spool import Spool, SpoolError
from gpuwhy_bus.supervisor import installed_sources
from gpuwhy_schemas.events import Body
from gpuwhy_schemas.jobs import Job
from gpuwhy_schemas.logs import Excerpt
from gpuwhy_schemas.settings import Settings
from gpuwhy_schemas.text import encodable
from gpuwhy_tailer.deduplication import KernelDeduplicator
from gpuwhy_tailer.plugin import NAP_S, Chunk, Context, Follow, Owner, SourceHealth, gap
from gpuwhy_tailer.runner import Delivery, Runner
from gpuwhy_tailer.signatures.catalogue import Catalogue
from gpuwhy_tailer.streams import Streams

log = logging.getLogger("gpuwhy")

# The least time between commits.
URGENT_COMMIT_S = 0.02
PROGRESS_COMMIT_S = 0.2
HISTORIC_COMMIT_S = 1.0
"""Nobody waits for what was written before the first start, and each commit has the incidents judged again."""

TICK_S = 0.25
START_S = 2.0


def tail(settings: Settings, spool: Spool, stop: threading.Event, sources: Mapping[str, Follow] | None = None) -> None:
    """Follow the logs until `stop` is set. `sources` takes the place of the installed plugins."""
    if sources is None:
        sources = installed_sources("gpuwhy.tailers")
    _Tailer(settings, spool, sources).run(stop)


class _Tailer:
    def __init__(self, settings: Settings, spool: Spool, sources: Mapping[str, Follow]) -> None:
        saved = spool.checkpoints()
        first_start = float(saved.get("first start") or time.time())
        self._spool = spool
        self._bodies: list[Body] = []
        self._checkpoints: dict[str, str | None] = {"first start": str(first_start)}
        self._streams = Streams(Catalogue(settings.signatures), saved)
        self._deduplicator = KernelDeduplicator(saved, self._checkpoints)
        self._owners: dict[str, Job | None] = {}
        self._heartbeats = Heartbeats("tailer", settings.proc_root)
        self._state: Literal["started", "running"] = "started"
        self._unheard = set(sources)
        self._committed = 0.0
        self._commit_at = math.inf
        self._queue: SimpleQueue[Delivery] = SimpleQueue()
        context = Context(settings, {}, first_start, first_run="first start" not in saved)
        self._runners = [Runner(name, follow, context, saved, self._queue) for name, follow in sources.items()]

    def run(self, stop: threading.Event) -> None:
        threading.Thread(target=self._wake_at, args=[stop], daemon=True).start()
        announce_by = time.monotonic() + START_S
        try:
            while not stop.is_set():
                for runner in self._runners:
                    runner.supervise()
                tick_s = TICK_S if self._streams.speaking or self._unheard else NAP_S
                with suppress(Empty):
                    self._take(self._queue.get(timeout=max(0, min(tick_s, self._commit_at - time.monotonic()))))
                if excerpts := self._streams.notice_silences():
                    self._add(excerpts)
                # Whoever waits for the first heartbeat may count on each source having looked at its logs.
                if self._heartbeats.due and (not self._unheard or time.monotonic() > announce_by):
                    self._add([self._heartbeats.beat(self._state)])
                    self._state = "running"
                if time.monotonic() >= self._commit_at:
                    self._commit(stop)
        finally:
            for runner in self._runners:
                runner.attempt.stop.set()
        deadline = time.monotonic() + 1.5 * NAP_S
        for runner in self._runners:
            runner.join(deadline)
        while not self._queue.empty():
            self._take(self._queue.get())
        self._add([self._heartbeats.beat("stopped")])
        self._commit(stop)

    def _wake_at(self, stop: threading.Event) -> None:
        stop.wait()
        self._queue.put(Delivery("", Chunk("")))

    def _take(self, delivery: Delivery) -> None:
        delivery.taken()
        self._unheard.discard(delivery.plugin)
        self._checkpoints.update(delivery.checkpoints)
        match item := delivery.item:
            case Chunk():
                second = item.record_id and self._deduplicator.is_second(delivery.plugin, item.record_id)
                self._add([] if second else self._excerpts(item), item.urgent, historic=item.origin.historic)
            case SourceHealth():
                self._heartbeats.report(delivery.plugin, item)
            case Owner(source, job):
                self._owners[source] = job
                if not job:
                    del self._owners[source]
                    self._add(self._streams.end_job(source), urgent=True)
            case _:
                self._add([item])

    def _excerpts(self, chunk: Chunk) -> Sequence[Body]:
        try:
            if job := self._owners.get(chunk.source):
                chunk = replace(chunk, origin=replace(chunk.origin, job=job))
            return self._streams.take(chunk)
        except Exception as problem:  # Or the same chunk would stop the recorder at every start.
            log.exception("cannot read a chunk of %s", chunk.source)
            reason = f"its lines could not be read ({type(problem).__name__})"
            return [gap(encodable(str(chunk.source)), reason, time.time(), time.time())]

    def _add(self, bodies: Sequence[Body], urgent: bool = False, *, historic: bool = False) -> None:
        self._bodies += bodies
        excerpts = [body for body in bodies if isinstance(body, Excerpt)]
        urgent |= any(line.signal for excerpt in excerpts for line in excerpt.lines)
        delay_s = HISTORIC_COMMIT_S if historic else URGENT_COMMIT_S if urgent else PROGRESS_COMMIT_S
        self._commit_at = min(self._commit_at, self._committed + delay_s)

    def _commit(self, stop: threading.Event) -> None:
        """While the spool takes nothing, nothing more is read: the lines wait in their logs."""
        self._checkpoints.update(self._streams.changes())
        for attempt in count():
            try:
                self._spool.publish(self._bodies, self._checkpoints)
                break
            except SpoolError as problem:
                if not attempt:
                    log.error(
                        "%s. Logs are not read until there is room: free some disk space, or raise spool_mb.", problem
                    )
                if stop.is_set():
                    return
                stop.wait(TICK_S)
        self._bodies.clear()
        self._checkpoints.clear()
        self._committed, self._commit_at = time.monotonic(), math.inf
