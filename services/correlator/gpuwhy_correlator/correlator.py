"""Events in, incidents out. The recorder and `explain` both run this."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from pydantic import ValidationError

from gpuwhy_correlator.advice.book import Book
from gpuwhy_correlator.health.store import HealthStore
from gpuwhy_correlator.incidents.dump_store import DumpStore
from gpuwhy_correlator.incidents.job_store import JobStore
from gpuwhy_correlator.incidents.slowdowns import Slowdowns
from gpuwhy_correlator.incidents.store import IncidentStore
from gpuwhy_correlator.ingest.hang_store import HangStore
from gpuwhy_correlator.ingest.log_store import LogStore
from gpuwhy_correlator.ingest.producers import SILENT_S, Producers
from gpuwhy_correlator.storage.database import Database
from gpuwhy_schemas.activity import Progress
from gpuwhy_schemas.collectives import RankDump, SavedStack
from gpuwhy_schemas.events import Event
from gpuwhy_schemas.incidents import Incident
from gpuwhy_schemas.jobs import JobStatus
from gpuwhy_schemas.logs import Excerpt
from gpuwhy_schemas.stacks import Stacks
from gpuwhy_schemas.telemetry import Batch, Gaps

LATEST_TIME = 1e10
"""Later than any row, in Unix seconds."""
DEBOUNCE_S = 1
"""Incidents that have gained readings are judged again, starting this long after the first of them did."""
REST_TIMES = 4
"""They go one at a time, each with a rest of so many times what it took, so that a new failure seldom waits."""
HOURLY_S = 3600
STREAM_LIFE_S = 7 * 86400
"""A log that has been quiet for this long has nothing left to settle."""


class Correlator:
    def __init__(self, database: Database, saved: bool = False, book: Book | None = None) -> None:
        """With `saved`, the events come from files, and the time and host in their envelopes mean nothing."""
        self._database = database
        self._saved = saved
        self._producers = Producers(database)
        self._dumps = DumpStore(database)
        self._jobs = JobStore(database)
        self._logs = LogStore(database, self._jobs)
        self._hangs = HangStore(database, self._jobs)
        self._incidents = IncidentStore(database, self._jobs, saved=saved, book=book or Book())
        self._slowdowns = Slowdowns(database, self._jobs)
        self._health = HealthStore(database)
        self._batches: dict[tuple[str, tuple[str, ...]], dict[str, list[Any]]] = {}
        self._batched_rows = 0
        self._oldest, self._newest = LATEST_TIME, 0.0
        self._stale: list[str] = []
        self.next_revision = math.inf
        """When, on the monotonic clock, the stale incidents are judged again."""
        self._unreadable: dict[str, int] = defaultdict(int)
        self._hourly_at = time.monotonic() + HOURLY_S
        self._findings: list[Incident] = []
        self._watched_at = self._listening_since = self._incident_at = 0.0

    @property
    def revision(self) -> int:
        return self._incidents.revision

    @property
    def pending(self) -> int:
        return self._batched_rows + self._logs.pending

    @property
    def urgent(self) -> bool:
        late_evidence = self._oldest <= self._incident_at
        news = self._logs.has_news or bool(self._producers.episodes or self._findings or self._jobs.changed)
        news = news or bool(self._dumps.pending or self._slowdowns.due) or self._hangs.has_news or self._health.has_news
        return news or late_evidence or self.next_revision <= time.monotonic()

    def take(self, encoded: Iterable[bytes]) -> None:
        for data in encoded:
            try:
                event = Event.model_validate_json(data)
            except ValidationError as invalid:
                newer = any(problem["loc"] == ("version",) for problem in invalid.errors())
                reason = "events of a newer version: upgrade the correlator" if newer else "malformed events"
                self._unreadable[reason] += 1
                continue
            if not self._producers.accept(event):
                continue
            body, host = event.body, event.host or None
            self._health.take(body, host)
            if isinstance(body, Excerpt):
                self._logs.take(body, host, None if self._saved else event.time)
                self._covers([line.time for line in body.lines if line.time])
            elif isinstance(body, RankDump | SavedStack):
                self._dumps.take(body)
            elif isinstance(body, JobStatus):
                self._jobs.take(body, host)
            elif isinstance(body, Stacks):
                self._hangs.take(body, host)
            elif isinstance(body, Batch):
                self._buffer(body, host)
                if isinstance(body, Progress):
                    self._slowdowns.notice(body, host)
                    self._hangs.notice(body, host)

    def _buffer(self, batch: Batch, host: str | None) -> None:
        columns = batch.columns() | {"host": [host] * len(batch.time)}
        buffer = self._batches.setdefault((batch.kind, tuple(columns)), defaultdict(list))
        for name, values in columns.items():
            buffer[name] += values
        self._batched_rows += len(batch.time)
        self._covers(batch.time)

    def _covers(self, times: list[float]) -> None:
        self._oldest, self._newest = min([self._oldest, *times]), max([self._newest, *times])

    def note(self, findings: Iterable[Incident]) -> None:
        """Take warnings that no log line announced. `commit` records them."""
        self._findings += findings

    def notice_silence(self, now: float) -> None:
        # Silence says something about a host only if the correlator was listening all along.
        if abs(now - self._watched_at) > SILENT_S:
            self._listening_since = now
        if now - self._listening_since >= SILENT_S:
            self._producers.notice_silence(now)
        self._watched_at = now

    def commit(self, settle: bool = True) -> list[Incident]:
        """Store what was taken, and revise the incidents, in one transaction. Returns those that changed.

        Without `settle`, incidents that have only gained readings wait for `next_revision`, so that a stream of
        readings does not have them judged again and again.
        """
        for reason, count in self._unreadable.items():
            now = time.time()
            self._buffer(Gaps(time=[now], until=[now], source=["bus"], reason=[reason], records=[count]), None)
        # Saved files get no second attempt, so there a rule's failed query must not take the rest with it.
        with nullcontext() if self._saved else self._database.transaction():
            for (table, _), columns in self._batches.items():
                self._database.append(f"recent.{table}", columns)
            self._findings += self._slowdowns.find()
            self._producers.store()
            self._jobs.store()
            jobs = list(self._jobs.changed.values())
            dumped, touched = self._dumps.store()
            hangs = self._hangs.store(jobs)
            touched |= self._incidents.file(self._logs.store(jobs) | self._producers.episodes | hangs | dumped, jobs)
            self._revise(touched | self._due(touched, settle) | self._hourly())
            for warning in self._health.store(self._incidents.changed.values()):
                self._incidents.note_standing(warning)
            for finding in self._findings:
                self._incidents.note(finding, stands=self._health.stands(finding))
        changed = list(self._incidents.changed.values())
        self._incident_at = max([self._incident_at, *(min(each.time or 0, time.time()) for each in changed)])
        self._oldest, self._newest, self._batched_rows = LATEST_TIME, 0.0, 0
        for done in (self._batches, self._unreadable, self._findings, self._producers.episodes):
            done.clear()
        self._jobs.changed.clear()
        self._incidents.changed.clear()
        return changed

    def _revise(self, names: set[str]) -> None:
        started = time.monotonic()
        self._incidents.revise(names)
        if names:
            ended = time.monotonic()
            self.next_revision = max(self.next_revision, ended + REST_TIMES * (ended - started) / len(names))

    def _due(self, fresh: set[str], settle: bool) -> set[str]:
        """The incidents with late readings, if it is time to judge them again."""
        late = self._incidents.with_late_data(self._oldest, self._newest) if self._newest else ()
        stale = [name for name in dict.fromkeys([*self._stale, *late]) if name not in fresh]
        is_due = not fresh and time.monotonic() >= self.next_revision
        count = len(stale) if settle else int(is_due)
        due, self._stale = stale[:count], stale[count:]
        if not self._stale:
            self.next_revision = math.inf
        elif self.next_revision == math.inf:
            self.next_revision = time.monotonic() + DEBOUNCE_S
        return set(due)

    def _hourly(self) -> set[str]:
        if self._saved or time.monotonic() < self._hourly_at:
            return set()
        self._hourly_at = time.monotonic() + HOURLY_S
        self._jobs.archive(time.time())
        self._logs.forget(time.time() - STREAM_LIFE_S)
        return self._incidents.latest_of_the_machine()
