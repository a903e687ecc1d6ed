"""The child process. Its arguments are the indexes of cards to leave alone; it writes one JSON report a line.

Any input asks it to stop. If it is stuck in the driver, it reports on which card, and stays until that call returns or
its input ends. So it never outlives the collector.
"""

import ctypes
import os
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import cycle
from typing import Any

import orjson
import pynvml

from gpuwhy_collector.nvml import Report
from gpuwhy_collector.nvml.card import Card
from gpuwhy_collector.nvml.device import attempt, fit_process_entries, now, take_standard_output
from gpuwhy_collector.nvml.watch import Watch

IDLE_S = 1
GLANCE_S = 0.25
"""Between idle samples, one cheap call a card notices work starting."""
BUSY_HOLD_S = 0.25
"""Each report becomes a synced commit. This leaves 0.05 s for the disk within the 0.3 s that a power cut may lose."""
BUSY_STEPS_S = [BUSY_HOLD_S / samples for samples in (2, 3) for _ in range(samples)]
"""Ten samples a second, spaced so that each report ends with a fresh one."""
IDLE_HOLD_S = 5
LINGER_S = 5
GRACE_S = 1.5
MAX_XIDS_A_TICK = 64
SLACK_S = 0.03
"""What is due within this time is done now."""
_NEWS = {"xids", "errors", "answering", "mig_sight"}


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


class Sampler:
    def __init__(self) -> None:
        self._output = os.fdopen(take_standard_output(), "wb")
        self._report: Report = defaultdict(list)
        self._watches: list[Watch] = []
        self._mig_sight: dict[int, str] = {}
        self._events: Any = None
        self._calling: dict[str, Any] = {}
        self.stopping = False
        self._told_to_stop = threading.Event()

    def wait_for_stop(self) -> None:
        """Runs in a thread, since the main one may never come back from the driver."""
        os.read(0, 1)
        self.stopping = True
        self._told_to_stop.set()
        time.sleep(GRACE_S)
        self._report["stuck"].append(self._calling)
        self._flush()
        os.read(0, 1)
        os._exit(1)

    def _flush(self) -> None:
        with suppress(BrokenPipeError):
            self._output.write(orjson.dumps(self._report) + b"\n")
            self._output.flush()
        self._report.clear()

    def run(self, skipped: Collection[int]) -> None:
        try:
            pynvml.nvmlInit()
            try:
                self._attach(skipped)
                self._loop()
            finally:
                self._calling = {}
                if self._events:
                    attempt("nvmlEventSetFree", self._events)
                attempt("nvmlShutdown")
        except pynvml.NVMLError as problem:
            self._report["errors"].append({"code": problem.value})
        self._flush()

    def _attach(self, skipped: Collection[int]) -> None:
        self._report["attaching"] = [{"index": index} for index in skipped]
        if not (count := pynvml.nvmlDeviceGetCount()):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_NOT_FOUND)
        fit_process_entries()
        version = attempt("nvmlSystemGetDriverVersion")
        self._events = attempt("nvmlEventSetCreate")
        for index in (index for index in range(count) if index not in skipped):
            self._calling = {"index": index}
            try:
                card = Card(index, pynvml.nvmlDeviceGetHandleByIndex(index))
            except pynvml.NVMLError as problem:
                self._report["errors"].append({"index": index, "code": problem.value})
                continue
            if self._events:
                attempt("nvmlDeviceRegisterEvents", card.handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
            self._report["inventory"].append(inventory := card.inventory() | {"time": now(), "driver_version": version})
            self._watches.append(watch := Watch(card, inventory, self._report))
            for periodic in watch.periodic_reads:
                periodic.read()
                periodic.done = time.monotonic()
            self._report_mig_sight(watch)
            self._flush()
        self._report["attached"] = []

    def _report_mig_sight(self, watch: Watch) -> None:
        card = watch.card
        if self._mig_sight.get(card.index) != card.mig_sight:
            self._mig_sight[card.index] = card.mig_sight
            self._report["mig_sight"].append(watch.identity | {"sight": card.mig_sight})

    def _each(self) -> Iterator[Watch]:
        for watch in self._watches:
            self._calling = watch.identity
            yield watch
        self._calling = {}

    def _loop(self) -> None:
        tick = time.monotonic()
        busy_steps_s = cycle(BUSY_STEPS_S)
        sampled = flushed = busy_until = float("-inf")
        # With no card left, only a new process can find out what became of the driver.
        while not self.stopping and any(watch.answering is not False for watch in self._watches):
            if tick >= busy_until:
                for watch in self._each():
                    watch.card.read_utilization()
            if any(watch.in_use() for watch in self._watches):
                busy_until = tick + LINGER_S
            busy = tick < busy_until
            step_s, hold_s = (next(busy_steps_s), BUSY_HOLD_S) if busy else (GLANCE_S, IDLE_HOLD_S)
            if busy or tick - sampled > IDLE_S - SLACK_S:
                sampled = tick
                self._sample(busy)
                cannot_wait = tick + (step_s if busy else IDLE_S) > flushed + hold_s + SLACK_S
                if cannot_wait or not busy:  # While busy, an Xid waits for the next report.
                    self._read_xids()
                if cannot_wait or self._report.keys() & _NEWS:
                    flushed = tick
                    self._send(busy, hold_s)
            self._read_due(busy, until=tick + step_s)
            if "new_jobs" in self._report:  # Its output must be found while it still runs.
                self._send(busy, hold_s)
            tick = max(tick + step_s, time.monotonic())
            self._told_to_stop.wait(max(0, tick - time.monotonic()))

    def _send(self, busy: bool, next_s: float) -> None:
        """The buffer reaches 2 s back, so the first busy report also has the burst with which the work began."""
        for watch in self._each() if busy else ():
            watch.read_bursts()
        self._report["next"].append({"within_s": next_s})
        self._flush()

    def _sample(self, busy: bool) -> None:
        moment = now()
        for watch in self._each():
            watch.sample(moment, busy=busy)
            self._report_mig_sight(watch)

    def _read_xids(self) -> None:
        for _ in range(MAX_XIDS_A_TICK if self._events else 0):
            if not (event := attempt("nvmlEventSetWait_v2", self._events, 0)):
                return
            for watch in self._watches:
                if _address(watch.card.handle) == _address(event.device):
                    self._report["xids"].append(watch.identity | {"xid": event.eventData})
                    watch.hurry()

    def _read_due(self, busy: bool, until: float) -> None:
        """The longest waiting first, and only until the next tick, so that slow calls do not delay power and heat."""
        start = time.monotonic()
        soon = start + SLACK_S
        due = [
            (periodic, watch)
            for watch in self._watches
            if watch.answering
            for periodic in watch.periodic_reads
            if soon - periodic.done > (periodic.busy_s if busy else periodic.idle_s)
        ]
        for periodic, watch in sorted(due, key=lambda pair: pair[0].done):
            self._calling = watch.identity
            periodic.read()
            periodic.done = start
            if time.monotonic() >= until:
                break


if __name__ == "__main__":
    sampler = Sampler()
    # A monitor that dies without nvmlShutdown has frozen MIG cards.
    signal.signal(signal.SIGTERM, lambda *_: setattr(sampler, "stopping", True))
    threading.Thread(target=sampler.wait_for_stop, daemon=True).start()
    sampler.run({int(index) for index in sys.argv[1:]})
    os._exit(0)  # Python would complain of unsent output if the collector has gone.
