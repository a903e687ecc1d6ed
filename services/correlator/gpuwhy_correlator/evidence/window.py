"""What was recorded around one failure. Each part is read on first use, so an incident pays for what it needs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpuwhy_correlator.evidence.series import Series
from gpuwhy_correlator.evidence.span import Card, Process, Rise, Span
from gpuwhy_correlator.storage.database import Database, sql
from gpuwhy_schemas.jobs import JobStatus

BEFORE_S = 600
AFTER_S = 10
"""Slow counters show a failure a few seconds after it."""
SLACK_S = 1
"""Many logs drop the fraction of a second."""
NEAR_S = 120
"""What happened longer before a failure does not speak for its cause."""
PROCESS_SEEN_S = 15
"""A running process is listed every 5 s."""


@dataclass(frozen=True)
class Sensor:
    metric: str
    name: str
    usual: float
    low: float
    high: float
    highest: float
    """In the whole window, where `low` and `high` are of its last seconds."""


class Window(Span):
    def __init__(
        self, database: Database, time: float | None, host: str | None, status: JobStatus | None = None
    ) -> None:
        # A failure with no time is joined with nothing: no row is that old.
        self.time = time or 0.0
        self.status = status
        """What is recorded of the job that failed."""
        self.job_start = min(status.job.start or 0, self.time - SLACK_S) if status else 0.0
        """What came before is about other jobs."""
        self.job_pids = {rank.pid for rank in status.ranks if rank.host == host} if status else set()
        super().__init__(database, max(self.time - BEFORE_S, self.job_start), self.time + AFTER_S, host)
        self.suspects: list[Card] = []
        """The cards that the failure may have happened on."""
        self.located = False
        """Whether it is known that the job ran on all the suspects."""

    @cached_property
    def _samples(self) -> dict[str, dict[str, list[Any]]]:
        if not self.cards:
            return {}
        rows = self.rows(sql("samples"), time=self.time)
        names = [name for name, *_ in self.database.connection.description]
        return {row[0]: dict(zip(names, row, strict=True)) for row in rows}

    def _with_changed_counters(self) -> list[str]:
        """Among thousands of cards, a second pass over the samples would take half as long again."""
        return [key for key, steps in self._samples.items() if min(steps["counters_low"]) < max(steps["counters_high"])]

    def around(self, card: Card, reading: str) -> Series:
        """A column of `gpu_samples` over the whole window."""
        if not (samples := self._samples.get(card.key)):
            return Series()
        known = [pair for pair in zip(samples["time"], samples[reading], strict=True) if pair[1] is not None]
        return Series(*zip(*known, strict=True))

    def series(self, card: Card, reading: str) -> Series:
        """A column of `gpu_samples` up to the failure. It is empty if it ends too long before to say anything."""
        series = self.around(card, reading).between(self.time - BEFORE_S, self.time + SLACK_S)
        return series if series and self.time - series.times[-1] <= NEAR_S else Series()

    def sampled(self, card: Card) -> bool:
        return bool(self.series(card, "time"))

    def moved(self, *counters: str) -> list[Rise]:
        """Those of these counters that moved on a suspect shortly before the failure, or with it."""
        rises = self.rises if self.suspects else []
        near = (rise for rise in rises if rise.end and self.time - rise.end <= NEAR_S)
        return [rise for rise in near if rise.counter in counters and rise.card in self.suspects]

    @cached_property
    def processes(self) -> list[Process]:
        """Every process seen in the window, also those that have gone."""
        return self.processes_on(self.cards, self.time)

    def running(self, card: Card) -> list[Process]:
        """Those on the card at its last listing before the failure."""
        near = [p for p in self.processes if p.card == card and -SLACK_S <= self.time - p.seen <= PROCESS_SEEN_S]
        listing = max((p.seen for p in near if p.seen <= self.time), default=0)
        return [process for process in near if process.seen >= listing]

    @cached_property
    def sensors(self) -> list[Sensor]:
        return [Sensor(*row) for row in self.rows(sql("sensors"), time=self.time)]

    def combined_power(self) -> Series:
        """The suspects' total draw at their peaks. Cards are read in turn, so each counts with its newest value."""
        draws = [draw for card in self.suspects if (draw := self.series(card, "power_max_w"))]
        readings = sorted((time, at, value) for at, draw in enumerate(draws) for time, value in draw)
        newest, totals = {}, {}
        for time, at, value in readings:
            newest[at] = value
            if len(newest) == len(draws):
                totals[time] = sum(newest.values())
        return Series(list(totals), list(totals.values()))
