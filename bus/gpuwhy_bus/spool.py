"""The synced local queue that every event is committed to first. It is what survives a power cut."""

import logging
import math
import sqlite3
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from gpuwhy_bus import packing, retained
from gpuwhy_bus.retained import Retained
from gpuwhy_schemas.events import Body, Event
from gpuwhy_schemas.jobs import JobStatus
from gpuwhy_schemas.logs import Excerpt
from gpuwhy_schemas.telemetry import Batch, Gaps

log = logging.getLogger("gpuwhy")

EVENT_BYTES = 1_000_000
"""A larger event is split, to fit the 1 MiB that NATS takes by default."""
WAL_BYTES = 8 << 20
"""Over so long a log most pages are used several times, and a checkpoint writes each only once."""

# Both spare the disk: a commit rewrites whole pages, and some builds of SQLite overwrite what is deleted.
_PRAGMAS = "PRAGMA page_size=512; PRAGMA secure_delete=OFF; PRAGMA synchronous=FULL; PRAGMA cache_size=-256;"
_SCHEMA = """
PRAGMA journal_mode=WAL;
CREATE TABLE IF NOT EXISTS events (sequence INTEGER PRIMARY KEY, event BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS checkpoints (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS producer (name TEXT NOT NULL);
"""


class SpoolError(OSError):
    """Nothing was stored: the spool or its disk is full, or the disk failed."""


class Spool:
    """One producer's events and checkpoints. With no path it lives in memory. Threads may share it."""

    def __init__(
        self, path: Path | None, host: str = "", boot_id: str = "", limit_mb: int = 512, *, create: bool = True
    ) -> None:
        self.host = host
        self.boot_id = boot_id
        self.hurry: Callable[[], None] = lambda: None
        """Called after a commit that holds anything but telemetry, which alone may wait."""
        self._lock = threading.RLock()
        address = f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}" if path else ":memory:"
        self._db = sqlite3.connect(address, uri=True, timeout=30, isolation_level=None, check_same_thread=False)
        self._db.executescript(_PRAGMAS)
        (page_bytes,) = self._db.execute("PRAGMA page_size").fetchone()  # An older spool keeps its own.
        self._db.execute(f"PRAGMA max_page_count={(limit_mb << 20) // page_bytes}")
        self._db.execute(f"PRAGMA wal_autocheckpoint={WAL_BYTES // page_bytes}")
        if create:
            # A spool that was deleted starts again at 1, so its successor must be another producer.
            name = f"{path.stem if path else 'memory'}-{uuid.uuid4().hex[:12]}"
            self._db.executescript(_SCHEMA + packing.SCHEMA)
            self._db.execute("INSERT INTO producer SELECT ? WHERE NOT EXISTS (SELECT 1 FROM producer)", (name,))
            self.producer: str = self._db.execute("SELECT name FROM producer").fetchone()[0]

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            with self._lock, self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield
        except sqlite3.DatabaseError as problem:
            raise SpoolError(f"cannot write to the spool: {problem}") from problem

    def publish(self, bodies: Iterable[Body], checkpoints: Mapping[str, str | None] | None = None) -> None:
        """Store the events and move the checkpoints (None deletes one), together or not at all."""
        urgent = False
        with self._transaction():
            (last,) = self._db.execute("SELECT coalesce(max(sequence), 0) FROM events").fetchone()
            for body in bodies:
                urgent |= not isinstance(body, Batch)
                last = self._insert(body, last)
                self._set_checkpoints(retained.changes(body, self.retained))
                if isinstance(body, JobStatus):
                    self._expire_retained()
            self._set_checkpoints(checkpoints or {})
        if urgent:
            self.hurry()

    def _insert(self, body: Body, last: int) -> int:
        event = Event(
            producer=self.producer,
            sequence=last + 1,
            host=self.host,
            boot_id=self.boot_id,
            time=time.time(),
            monotonic_s=time.monotonic(),
            body=body,
        ).encode()
        if len(event) > EVENT_BYTES and (halves := _halves(body)):
            return self._insert(halves[1], self._insert(halves[0], last))
        stored = packing.pack(self._db, last + 1, body, event)
        self._db.execute("INSERT INTO events VALUES (?, ?)", (last + 1, stored))
        return last + 1

    def _set_checkpoints(self, checkpoints: Mapping[str, str | None]) -> None:
        for key, value in checkpoints.items():
            if value is None:
                self._db.execute("DELETE FROM checkpoints WHERE key = ?", (key,))
            else:  # Unlike REPLACE, this leaves alone the pages that do not change.
                self._db.execute(
                    "INSERT INTO checkpoints VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value",
                    (key, value),
                )

    def _expire_retained(self) -> None:
        query = "DELETE FROM checkpoints WHERE key GLOB ? AND json_extract(value, ?) < ?"
        for (kind, field), life_s in retained.LIVES_S.items():
            self._db.execute(query, (retained.key(kind, "*"), field, time.time() - life_s))

    def retained(self, kind: type[Retained], name: str | None = None) -> list[Retained]:
        """The newest events of a kind, whether or not they were delivered: all, or that of one job or log."""
        query = f"SELECT value FROM checkpoints WHERE key {'GLOB' if name is None else '='} ?"
        with self._lock:
            rows = self._db.execute(query, (retained.key(kind, "*" if name is None else name),)).fetchall()
        return [kind.model_validate_json(value) for (value,) in rows]

    def checkpoints(self) -> dict[str, str]:
        with self._lock:
            return dict(self._db.execute("SELECT key, value FROM checkpoints"))

    def read(self, after: int = 0, limit_bytes: float = math.inf) -> list[tuple[int, bytes]]:
        """Sequences and events, in order: as many as fit the limit as lines, and at least one."""
        query = "SELECT sequence, event FROM events WHERE sequence > ? AND event != '' ORDER BY sequence"
        events: list[tuple[int, bytes]] = []
        with self._lock, closing(self._db.execute(query, (after,))) as rows:
            for sequence, stored in rows:
                event = packing.unpack(self._db, sequence, stored)
                limit_bytes -= len(event) + 1
                if events and limit_bytes < 0:
                    break
                events.append((sequence, event))
        return events

    def trim(self, through: int) -> None:
        """Forget what was delivered. The last row stays, emptied, so that the numbering goes on."""
        with self._transaction():
            self._db.execute("DELETE FROM events WHERE sequence < ?", (through,))
            self._db.execute("UPDATE events SET event = '' WHERE sequence = ?", (through,))

    def close(self) -> None:
        with self._lock:
            self._db.close()


def _halves(body: Body) -> list[Body]:
    """Its rows or lines in two bodies, if it has more than one."""
    if not isinstance(body, Batch | Excerpt):
        return []
    lists = {name: values for name, values in vars(body).items() if isinstance(values, list)}
    if not (middle := max(map(len, lists.values()), default=0) // 2):
        return []
    unfinished = {"at_end": False} if isinstance(body, Excerpt) else {}
    return [
        body.model_copy(update={name: values[:middle] for name, values in lists.items()} | unfinished),
        body.model_copy(update={name: values[middle:] for name, values in lists.items()}),
    ]


def open_spool(path: Path, host: str, boot_id: str, limit_mb: int) -> Spool:
    """A producer's spool. A damaged one is set aside, and a new one begins with the gap."""
    if not _damaged(path):
        return Spool(path, host, boot_id, limit_mb)
    aside = path.replace(path.with_suffix(".damaged"))
    for companion in path.parent.glob(f"{path.name}-*"):
        companion.unlink()
    log.warning("%s was damaged and is now %s. What it still held is lost.", path, aside.name)
    spool = Spool(path, host, boot_id, limit_mb)
    spool.publish(
        [Gaps(time=[aside.stat().st_mtime], until=[time.time()], source=[path.stem], reason=["its spool was damaged"])]
    )
    return spool


def _damaged(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(path, timeout=30)) as database:
            return bool(database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",))
    except sqlite3.OperationalError:
        raise  # A full disk or a missing permission says nothing about the file.
    except sqlite3.DatabaseError:
        return True
