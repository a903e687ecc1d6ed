"""The GPUs. Keeps one sampler process running through pauses, hangs, crashes and a driver that comes and goes."""

import threading
import time
from typing import NamedTuple

from gpuwhy_collector.machine import Machine
from gpuwhy_collector.nvml import Report
from gpuwhy_collector.nvml.batches import Batches
from gpuwhy_collector.nvml.child import Child
from gpuwhy_collector.nvml.faults import Faults
from gpuwhy_collector.pause import Pause
from gpuwhy_collector.sources import Output
from gpuwhy_schemas.lifecycle import SourceHealth
from gpuwhy_schemas.settings import Settings

WAIT_S = 1
MAX_RESTART_S = 30
MAX_STUCK = 3
RETRY_DRIVER_S = 60
RETRY_CARD_S = 1800
"""Rare, since a card that hangs again interrupts the recording of the others."""
_PAUSED = SourceHealth(state="absent", detail="paused.", fix="`gpuwhy pause --resume` ends the pause early.")


class Stuck(NamedTuple):
    """A sampler that is left in its call: when it ends, the card is worth trying again."""

    child: Child
    gpu_index: int | None
    """None if it hangs on the driver as a whole."""
    give_up: float


class _SamplerRunner:
    def __init__(self, settings: Settings) -> None:
        self._pause = Pause(settings.data_dir)
        self._batches = Batches(settings)
        self._faults = Faults(settings)
        self._machine = Machine(settings)
        self._child: Child | None = None
        self._stuck: list[Stuck] = []
        self._start_at = 0.0
        self._restart_s = 1.0

    def run(self, stop: threading.Event) -> Output:
        threading.Thread(target=self._wake_at, args=[stop], daemon=True).start()
        try:
            while not stop.is_set():
                yield from self._batches.jobs()
                # While a sampler has its lease, nobody can hold the lock.
                if self._pause.requested() if self._child else self._pause.active():
                    yield from self._end("paused")
                    self._close_samplers()
                    yield _PAUSED
                    stop.wait(WAIT_S)
                    continue
                yield from self._reap()
                if child := self._child or self._start():
                    yield from self._listen(child, stop)
                else:
                    stop.wait(WAIT_S)
                yield from self._machine.news()
                yield self._faults.health()
            yield from self._end("stopped")
        finally:
            self._close_samplers()

    def _wake_at(self, stop: threading.Event) -> None:
        """Idle cards are read once a second, and the end of a job under `run` should not wait for that."""
        stop.wait()
        if child := self._child:
            child.ask_to_stop()

    def _start(self) -> Child | None:
        skipped = [stuck.gpu_index for stuck in self._stuck if stuck.gpu_index is not None]
        if time.monotonic() >= self._start_at and len(skipped) == len(self._stuck) < MAX_STUCK:
            with self._pause.lease() as lease:
                self._child = Child(lease, skipped) if lease else None
        return self._child

    def _take(self, reports: list[Report]) -> Output:
        for report in reports:
            yield from self._batches.take(report)
            yield from self._faults.take(report)
            self._machine.take(report)

    def _listen(self, child: Child, stop: threading.Event) -> Output:
        yield from self._take(child.receive(WAIT_S))
        if child.hung:
            yield from self._take(reports := child.stop())
            self._batches.interrupt("NVML hung")
            card = next((report["stuck"][0] for report in reports if "stuck" in report), {})
            if "index" in card or not self._stuck:  # A driver that hangs on a card often hangs for the next caller too.
                yield from self._faults.hung(card)
            retry_s = RETRY_CARD_S if "index" in card else RETRY_DRIVER_S
            self._stuck.append(Stuck(child, card.get("index"), time.monotonic() + retry_s))
            self._child = None
        elif child.ended and not stop.is_set():
            yield from self._end("NVML was unavailable")
            if child.exit_code:
                self._faults.crashed(child.exit_code)
            lived_s = time.monotonic() - child.started
            self._restart_s = 1 if lived_s > MAX_RESTART_S else min(1.5 * self._restart_s, MAX_RESTART_S)
            self._start_at = time.monotonic() + self._restart_s

    def _reap(self) -> Output:
        for stuck in self._stuck.copy():
            if time.monotonic() > stuck.give_up:
                stuck.child.close()
            if stuck.child.exit_code is not None:
                stuck.child.close()
                self._stuck.remove(stuck)
                yield from self._end("restarted to try a card that hung")

    def _end(self, reason: str) -> Output:
        if child := self._child:
            yield from self._take(child.stop())
            child.close()
        self._child = None
        self._batches.interrupt(reason)

    def _close_samplers(self) -> None:
        for child in filter(None, [self._child, *(stuck.child for stuck in self._stuck)]):
            child.close()


def poll(settings: Settings, stop: threading.Event) -> Output:
    return _SamplerRunner(settings).run(stop)
