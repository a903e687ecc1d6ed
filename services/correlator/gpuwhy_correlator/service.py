"""The correlator's loop: receive, commit, publish, and only then acknowledge."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing

import duckdb

from gpuwhy_bus import Consumer
from gpuwhy_correlator.advice.book import Book
from gpuwhy_correlator.batcher import EventBatcher
from gpuwhy_correlator.incidents.rule_schedule import RuleSchedule
from gpuwhy_correlator.storage.history import History
from gpuwhy_correlator.storage.requests import Requests
from gpuwhy_correlator.storage.retention import BULKY_ROWS, Retention
from gpuwhy_correlator.storage.snapshot import publish
from gpuwhy_correlator.storage.store import open_store
from gpuwhy_schemas.settings import Settings

log = logging.getLogger("gpuwhy")

WATCH_S = 15
"""How often it checks for silent hosts, rules that are due and rows to seal."""
WATCH_BYTES = 32 << 20
"""Or sooner, once so much has come unsealed. That is 250,000 samples, and sealing them holds up a failure for 0.3 s."""
PUBLISH_S = 60
"""How often a snapshot is published when no incident has changed and nobody has asked."""
ACKNOWLEDGE_S = 300
"""An acknowledgement writes the private database too, so it waits for this long, or for the next sealing."""
UNACKNOWLEDGED_SHARE = 0.02
"""Or until the events since the last would take this share of a spool."""
DRAIN_S = 2
"""How long a backlog may hold up a review request or a stop."""
RETRY_S = 5
REMEMBERED_INCIDENTS = 1000


def correlate(
    settings: Settings, open_consumer: Callable[[], Consumer], stop: threading.Event, published: threading.Event
) -> None:
    """Record until `stop`. After a failure such as a full disk, start over from what was last acknowledged."""
    logged_problem = ""
    consumer: Consumer | None = None

    def wake_at_stop() -> None:
        stop.wait()
        if consumer:
            consumer.wake()

    threading.Thread(target=wake_at_stop, daemon=True).start()
    while True:
        try:
            with (
                open_store(settings.data_dir) as history,
                closing(open_consumer()) as consumer,
                closing(Retention(history, settings, time.time())) as retention,
                closing(Requests(settings.data_dir, consumer)) as requests,
                closing(RuleSchedule(history.database)) as rules,
            ):
                _Loop(settings, history, consumer, retention, requests, rules, published).run(stop)
                return
        except (duckdb.Error, OSError) as problem:
            if logged_problem != (logged_problem := type(problem).__name__):
                log.error("cannot store: %s. Trying again; events wait on the bus.", problem)
        if stop.wait(RETRY_S):
            return


class _Loop:
    def __init__(
        self,
        settings: Settings,
        history: History,
        consumer: Consumer,
        retention: Retention,
        requests: Requests,
        rules: RuleSchedule,
        published: threading.Event,
    ) -> None:
        self._data_dir = settings.data_dir
        self._database = history.database
        self._consumer = consumer
        self._retention = retention
        self._requests = requests
        self._rules = rules
        self._published = published
        self._batcher = EventBatcher(history.database, book=Book(settings.advice))
        self._causes = dict(self._database.rows("SELECT id, cause FROM incidents ORDER BY time"))
        self._watch_at = self._tidy_at = self._rested_at = self._acknowledge_at = 0.0
        self._unsealed_bytes = 0
        self._unacknowledged_bytes, self._most_unacknowledged = 0, UNACKNOWLEDGED_SHARE * settings.spool_mb * 2**20

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            due = min(self._watch_at, self._rested_at if self._wanted() else self._batcher.next_revision)
            self._batcher.take(self._receive(max(0, due - time.monotonic())), findings=self._rules.findings())
            if self._wanted() and time.monotonic() >= self._rested_at:
                if asked := self._requests.waiting:
                    self._drain()
                self._publish(settle=asked)
                if asked:
                    self._requests.answer()
            if time.monotonic() >= self._watch_at or self._unsealed_bytes >= WATCH_BYTES:
                self._do_periodic_work()
        self._consumer.flush()
        self._drain()
        self._batcher.take([], findings=self._rules.findings(wait=True))
        self._publish(settle=True)
        self._acknowledge()

    def _receive(self, timeout_s: float) -> list[bytes]:
        events = self._consumer.receive(timeout_s)
        size = sum(map(len, events))
        self._unsealed_bytes += size
        self._unacknowledged_bytes += size
        if self._unacknowledged_bytes >= self._most_unacknowledged:
            self._acknowledge_at = 0
        return events

    def _wanted(self) -> bool:
        return self._requests.waiting or self._batcher.revised

    def _do_periodic_work(self) -> None:
        self._watch_at, now = time.monotonic() + WATCH_S, time.time()
        self._unsealed_bytes = 0
        if self._consumer.current:
            self._batcher.notice_silence(now)
        if look := self._consumer.current and self._rules.due(now):
            self._batcher.take([], commit=True, settle=False)  # The rules read only what is stored.
        if sealed := self._retention.seal(now):
            self._acknowledge_at = 0
        if sealed or self._retention.busy or time.monotonic() >= self._tidy_at:
            self._retention.tidy(now)
            self._tidy_at = time.monotonic() + PUBLISH_S - WATCH_S / 2
            self._publish(settle=False)
            # A checkpoint would wait for a look that reads the same table.
            if time.monotonic() >= self._acknowledge_at and not self._rules.looking:
                self._acknowledge()
        if look:
            self._rules.start(now, self._consumer.wake)

    def _drain(self) -> None:
        deadline = time.monotonic() + DRAIN_S
        while time.monotonic() < deadline and (events := self._receive(0)):
            self._batcher.take(events)

    def _publish(self, settle: bool) -> None:
        self._batcher.take([], commit=True, settle=settle)
        if self._retention.seal_from(BULKY_ROWS, time.time()):
            self._unsealed_bytes = 0
        started = time.thread_time()
        publish(self._database, self._data_dir)
        self._published.set()
        self._batcher.revised = False
        # In a flood of changes or requests, publishing takes at most a third of the time.
        self._rested_at = time.monotonic() + 2 * (time.thread_time() - started)
        for incident in self._batcher.changed.values():
            self._consumer.announce(incident.model_dump_json().encode())
            if self._causes.get(incident.id) != incident.cause:
                self._causes[incident.id] = incident.cause
                if len(self._causes) > REMEMBERED_INCIDENTS:
                    del self._causes[next(iter(self._causes))]
                log.info("%s: %s (gpuwhy show %s)", incident.severity, incident.title, incident.id)
        self._batcher.changed.clear()

    def _acknowledge(self) -> None:
        """Call it right after `_publish`, so that both files hold all that was received."""
        self._database.rows("CHECKPOINT")
        self._consumer.acknowledge()
        self._acknowledge_at, self._unacknowledged_bytes = time.monotonic() + ACKNOWLEDGE_S, 0
