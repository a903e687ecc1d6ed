"""From a line written to its incident in gpuwhy.duckdb, as a stock client sees it, while 8 busy cards are recorded.

`--scale` multiplies the cards.
"""

import multiprocessing
import os
import random
import time
from contextlib import contextmanager, nullcontext
from statistics import median

from harness import figure, options, scratch
from harness.failures import delays, empty_logs, p99
from harness.machine import Machine

from rig.stack import MODES

FLOOD = "".join(f"2026-01-18 21:19:41 INFO step {i} loss 0.{i:06} lr 3e-4 grad_norm 1.25\n" for i in range(15_000))
FLOOD_BYTES_A_SECOND = 100e6
ROTATE_BYTES = 1e9


@contextmanager
def flooding(path):
    def write():
        due = time.monotonic()
        while not stop.is_set():
            path.unlink(missing_ok=True)
            with path.open("w") as log:
                while log.tell() < ROTATE_BYTES and not stop.wait(due - time.monotonic()):
                    due += log.write(FLOOD) / FLOOD_BYTES_A_SECOND
        assert time.monotonic() < due + 1, "the flood fell behind"

    # A process, since a thread would hold up the client that is being timed.
    fork = multiprocessing.get_context("fork")
    stop = fork.Event()
    (writer := fork.Process(target=write)).start()
    try:
        yield
    finally:
        stop.set()
        writer.join()
    assert writer.exitcode == 0


def bare_syncs(path, count):
    """The floor: an incident cannot be both stored and seen before the disk has answered one sync."""
    with path.open("wb", buffering=0) as file:
        for _ in range(count):
            time.sleep(random.uniform(0, 0.5))
            start = time.monotonic()
            file.write(bytes(4096))
            os.fsync(file.fileno())
            yield time.monotonic() - start


given = options(__doc__, lines=50)
for mode in MODES:
    for flood in (False, True):
        with Machine(scratch(), busy=True, scale=given.scale) as machine:
            logs, signatures = empty_logs(machine.folder, given.lines)
            stack = machine.record(mode, GPUWHY_SIGNATURES=signatures)
            with flooding(machine.folder / "logs/flood.log") if flood else nullcontext():
                time.sleep(3)
                seconds = list(delays(logs, stack.data_dir / "gpuwhy.duckdb"))
                syncs = list(bare_syncs(machine.folder / "synced", len(logs))) if flood else []
        name = mode + ", beside 100 MB/s" * flood
        figure(f"{name}: median", "s", median(seconds))
        figure(f"{name}: p99 of {len(logs)}", "s", p99(seconds), most=0.5)
        if syncs:
            figure(f"{name}: p99 of one bare sync", "s", p99(syncs))
