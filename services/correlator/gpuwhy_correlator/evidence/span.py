"""A stretch of recorded time, and the questions that DuckDB answers about it without handing over its samples."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpuwhy_correlator.diagnosis.wording import duration
from gpuwhy_correlator.storage.database import Database, sql
from gpuwhy_schemas.incidents import Gpu
from gpuwhy_schemas.jobs import Job


@dataclass(frozen=True)
class Card:
    key: str
    """Its `gpu_uuid`. A saved file may give no UUID, and then this is a name such as `gpu.csv#0`."""
    host: str | None
    index: int | None
    name: str | None
    pci: str | None
    driver_version: str | None
    memory_total_bytes: int | None
    default_power_limit_w: float | None
    min_power_limit_w: float | None
    max_memory_temperature_c: float | None
    limit_c: float | None
    """The first temperature limit that the card states."""
    hot_c: float
    """From here on it counts as overheated."""

    @property
    def gpu(self) -> Gpu:
        return Gpu(uuid=None if "#" in self.key else self.key, pci=self.pci, index=self.index, name=self.name)

    def __str__(self) -> str:
        if self.index is not None or self.pci:
            return f"GPU {self.pci if self.index is None else self.index}"
        return f"GPU {self.key.rpartition('#')[2]}"


@dataclass(frozen=True)
class Stretch:
    """A time on one card. Rows without a time give no start or end."""

    card: Card
    start: float | None
    end: float | None


def bounds(stretches: Iterable[Stretch]) -> tuple[float | None, float | None]:
    times = [time for each in stretches for time in (each.start, each.end) if time]
    return min(times, default=None), max(times, default=None)


@dataclass(frozen=True)
class Spell(Stretch):
    """All the stretches in which a condition held on one card."""

    seconds: float
    stretches: int
    max_temperature_c: float | None
    max_memory_temperature_c: float | None
    max_fan_percent: float | None
    max_power_w: float | None
    reasons: int

    def __str__(self) -> str:
        if self.start is None:
            return f"{self.seconds:.0f} samples"
        return duration(self.seconds) + (f" in {self.stretches} stretches" if self.stretches > 1 else "")


@dataclass(frozen=True)
class Rise(Stretch):
    """How far a counter moved. `part` is the link, for those that have one."""

    counter: str
    part: str | None
    amount: int


@dataclass(frozen=True)
class Process:
    """A process on one card, as last seen."""

    card: Card
    seen: float
    memory_bytes: int | None
    job: Job

    def __str__(self) -> str:
        return f"{self.job.name or 'process'} (pid {self.job.pid}{f', {self.job.user}' if self.job.user else ''})"


class Span:
    """With no bounds it also holds the rows that have no time. A row or a span with no host matches any host."""

    def __init__(
        self,
        database: Database,
        start: float | None,
        end: float | None,
        host: str | None = None,
        lately: float | None = None,
    ) -> None:
        self.database, self.start, self.end, self.host = database, start, end, host
        self.lately = lately
        """If set, the rows before this time were looked at already, and a card with no news since may be skipped."""

    def rows(self, query: str, earlier_s: float = 0, **parameters: Any) -> list[tuple[Any, ...]]:
        """Run SQL in which `$during` selects this span's rows, from `earlier_s` sooner, and `$here` its host's."""
        conditions = ["$here"]
        if self.start is not None:
            conditions.append(f"time >= to_timestamp({self.start - earlier_s})")
        if self.end is not None:
            conditions.append(f"time <= to_timestamp({self.end})")
        query = query.replace("$during", " AND ".join(conditions))
        if self.host and "$here" in query:
            return self.database.rows(
                query.replace("$here", "(host = $host OR host IS NULL)"), host=self.host, **parameters
            )
        return self.database.rows(query.replace("$here", "true"), **parameters)

    def _screen(self, query: str, **parameters: Any) -> list[str]:
        """The cards that a cheap query names. Nearly always there is none, which spares a costly one."""
        span = Span(self.database, self.lately, self.end, self.host) if self.lately else self
        return [key for (key,) in span.rows(query, **parameters)]

    @cached_property
    def cards(self) -> dict[str, Card]:
        """Every card known, by key, as it was at the end of the span."""
        cards = [Card(*row) for row in self.rows(sql("cards"), end=self.end)]
        return {card.key: card for card in sorted(cards, key=lambda c: (c.host or "", c.index or 0, c.key))}

    def spells(self, condition: str, lasting_s: float, share: float) -> list[Spell]:
        """Where an SQL condition on `gpu_samples` and the card's limits held that long, in that share of samples."""
        samples = f"gpu_samples JOIN ({sql('cards')}) USING (gpu_uuid) WHERE $during"
        screen = f"SELECT DISTINCT gpu_uuid FROM {samples} AND ({condition})"
        if not (keys := self._screen(screen, earlier_s=lasting_s * (not self.lately), end=self.end)):
            return []
        query = sql("spells").format(samples=samples, condition=condition)
        rows = self.rows(query, earlier_s=lasting_s, keys=keys, end=self.end, lasting_s=lasting_s, share=share)
        return [Spell(self.cards[key], *rest) for key, *rest in rows]

    @cached_property
    def rises(self) -> list[Rise]:
        """The error counters that moved. A link that went down counts as `nvlink_down`."""
        keys = [*self._with_changed_counters(), *self._screen(sql("changed_links"))]
        rows = self.rows(sql("rises"), keys=keys) if keys else []
        return [Rise(self.cards[key], *rest) for key, *rest in rows if key in self.cards]

    def _with_changed_counters(self) -> list[str]:
        return self._screen(sql("changed_counters"))

    @cached_property
    def has_dcgm(self) -> bool:
        return bool(self.rows("SELECT 1 FROM readings WHERE $during AND starts_with(metric, 'DCGM_') LIMIT 1"))

    def processes_on(self, keys: Collection[str], until: float | None) -> list[Process]:
        """Those seen on these cards, the largest first."""
        rows = self.rows(sql("processes"), keys=",".join(keys), until=until) if keys else []
        return [Process(self.cards[key], seen, memory, Job(**job)) for key, seen, memory, job in rows]
