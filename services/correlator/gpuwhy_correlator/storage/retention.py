"""Keeps the snapshot small and the history within its limits: sealing, merging and retention."""

from collections import defaultdict
from concurrent.futures import Future
from itertools import accumulate

import duckdb

from gpuwhy_correlator.storage.background import background_thread
from gpuwhy_correlator.storage.database import connect, literal, sql
from gpuwhy_correlator.storage.history import History, Segment, Stage
from gpuwhy_schemas.settings import Settings

DAY_S = 86_400
SEAL_ROWS = 20_000
SEAL_S = 300
SNAPSHOT_ROWS = 4000
"""Each snapshot writes all unsealed rows again, and so many take more room there than in a file of their own."""
BULKY_ROWS = 100_000
"""So many take a snapshot about 0.1 s. Sealing them takes as long, but only once."""
FORGET_S = 3600
MERGE_FILES = 16
FILE_BYTES = 64 << 20
FEWEST_FILES, FEWEST_PERIODS = 20, 10
"""Files expire whole, so the room, and the time that history is kept, are each split into at least so many."""
KEPT_PERIODS = 30
"""Incidents' windows are small, so those of this many periods share a file."""

INCIDENT_LIFE = 12
"""Incidents and their windows are kept this many times as long as other history."""
MAX_INCIDENTS = 5000
WINDOW_BEFORE_S, WINDOW_AFTER_S = 600, 60

# Shares of `retention_gb`. Incidents' windows are part of what is listed.
LISTED_SHARE, WINDOW_SHARE, UNLISTED_SHARE = 0.9, 0.2, 0.1

Window = tuple[str, float, float]


class Retention:
    """Files are rewritten one job at a time, in a thread with a DuckDB of its own, so that incidents never wait."""

    def __init__(self, history: History, settings: Settings, now: float) -> None:
        self._history = history
        self._database = history.database
        self._life_s = settings.retention_days * DAY_S
        self._budget = settings.retention_gb * 1e9
        self._sealed = now
        self._forgot = 0.0
        self._thread = background_thread("retention")
        self._job: tuple[list[Segment], Future[list[Segment]], duckdb.DuckDBPyConnection] | None = None

    @property
    def busy(self) -> bool:
        return self._job is not None

    def seal(self, now: float) -> bool:
        """Seal the tables that have grown large, and all of them now and then. True if any was."""
        overdue = abs(now - self._sealed) >= min(SEAL_S, self._life_s)
        if overdue:
            self._sealed = now
        return self.seal_from(1 if overdue else SEAL_ROWS, now)

    def seal_from(self, least_rows: int, now: float) -> bool:
        if names := [name for name, rows in self._history.recent_rows().items() if rows >= least_rows]:
            self._history.seal(names, now)
        return bool(names)

    def tidy(self, now: float) -> None:
        """Take in the last rewrite if it is done, and start the next. Publish a snapshot after this."""
        self.seal_from(SNAPSHOT_ROWS, now)
        if self._job and self._job[1].done():
            self._finish()
        if self._job:
            return
        history = self._history
        history.sweep(now, self._budget * UNLISTED_SHARE)
        history.drop_damaged()
        if abs(now - self._forgot) >= FORGET_S:
            self._forgot = now
            self._forget_incidents(now)

        segments = history.segments()
        expired = self._expired(segments, now)
        windows = self._database.rows(sql("windows"), before=WINDOW_BEFORE_S, after=WINDOW_AFTER_S) if expired else []
        wanted = [segment for segment in expired if segment.stage != "kept" and _overlapping(windows, segment)]
        if unwanted := [segment for segment in expired if segment not in wanted]:
            with self._database.transaction():
                history.replace(unwanted, [])
        if wanted:
            spans = ", ".join(f"({literal(h)}, {start}, {end})" for h, start, end in _overlapping(windows, wanted[0]))
            self._start(wanted[:1], sql("within_windows").format(rows=history.scan(wanted[:1]), windows=spans), "kept")
        elif group := self._mergeable([segment for segment in segments if segment not in expired], now):
            self._start(group, history.scan(group), "kept" if group[0].stage == "kept" else "merged")

    def _forget_incidents(self, now: float) -> None:
        self._database.rows(
            "DELETE FROM state.incidents WHERE epoch(updated) < $before"
            f" OR id IN (SELECT id FROM state.incidents ORDER BY updated DESC OFFSET {MAX_INCIDENTS})",
            before=now - self._life_s * INCIDENT_LIFE,
        )
        # Episodes serve only to revise an incident, and every snapshot would carry them.
        self._database.rows(
            "DELETE FROM state.episodes WHERE epoch(until) < $before"
            " AND NOT EXISTS (FROM state.incidents WHERE id = incident AND epoch(updated) >= $before)",
            before=now - self._life_s,
        )

    def _expired(self, segments: list[Segment], now: float) -> list[Segment]:
        """Oldest first. Windows get their share of the room, and other history the rest."""
        expired, used = [], 0
        for segment in sorted(segments, key=lambda segment: (segment.stage != "kept", -segment.sealed)):
            kept = segment.stage == "kept"
            life_s, share = (self._life_s * INCIDENT_LIFE, WINDOW_SHARE) if kept else (self._life_s, LISTED_SHARE)
            used += segment.bytes
            if now - segment.sealed > life_s or used > self._budget * share:
                expired.append(segment)
                used -= segment.bytes if kept else 0
        return expired[::-1]

    def _mergeable(self, segments: list[Segment], now: float) -> list[Segment]:
        """Today's small files in batches, and a past day's as a whole, since queries pay for each file."""
        limit = min(FILE_BYTES, self._budget / FEWEST_FILES)
        period_s = min(DAY_S, self._life_s / FEWEST_PERIODS)
        groups = defaultdict(list)
        for segment in segments:
            kept = segment.stage == "kept"
            length_s = period_s * (KEPT_PERIODS if kept else 1)
            period = segment.sealed // length_s
            over = period < now // length_s
            if segment.bytes <= limit / 2 and (over or segment.stage != "merged"):
                groups[segment.name, kept, period, over].append(segment)
        for (*_, over), group in groups.items():
            if len(group) >= (2 if over else MERGE_FILES):
                return group[: sum(total <= limit for total in accumulate(segment.bytes for segment in group))]
        return []

    def _start(self, old: list[Segment], query: str, stage: Stage) -> None:
        connection = connect(threads=1, enable_external_file_cache=False)
        future = self._thread.submit(self._history.write, connection, query, old[0].name, stage, old[-1].sealed)
        self._job = old, future, connection

    def _finish(self) -> None:
        assert self._job
        (old, future, connection), self._job = self._job, None
        connection.close()
        if future.exception() and self._history.drop_damaged(old):
            return
        with self._database.transaction():
            self._history.replace(old, future.result())

    def close(self) -> None:
        if self._job:
            self._job[2].interrupt()
        self._thread.shutdown()


def _overlapping(windows: list[Window], segment: Segment) -> list[Window]:
    first, last = segment.first, segment.last
    return [] if first is None or last is None else [w for w in windows if w[1] <= last and w[2] >= first]
