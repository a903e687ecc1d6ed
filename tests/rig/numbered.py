"""Numbered input: each record is a `readings` row whose value is its number, so a loss or a repeat shows.

Run as a program, this is `gpuwhy` with a collector that publishes such records as fast as a busy one does. It writes
each number that the spool has acknowledged to the file that NUMBERED_LEDGER names. Its correlator seals and
merges several times a second, so that a kill may fall on any step.
"""

import os
import sys
import time
from pathlib import Path

import orjson

from gpuwhy_schemas.telemetry import Readings
from rig.recorder import wait_for


def numbered(number, source="test"):
    return Readings(time=[time.time()], source=[source], metric=["number"], value=[number])


def numbers(events):
    return [int(orjson.loads(event)["body"]["value"][0]) for event in events]


def receive_through(consumer, last):
    """The numbers that a consumer gives until `last` has come, less those that the correlator would drop."""
    taken = []

    def arrived():
        for number in numbers(consumer.receive(0.1)):
            if not taken or number > taken[-1]:
                taken.append(number)
        return taken[-1:] == [last]

    wait_for(arrived, f"record {last}")
    return taken


def count(settings, spool, stop, _sources):
    number = int(spool.checkpoints().get("number", 0))
    with Path(os.environ["NUMBERED_LEDGER"]).open("a", buffering=1) as ledger:
        while not stop.wait(0.01):
            number += 1
            spool.publish([numbered(number, settings.host)], {"number": str(number)})
            print(number, file=ledger)
            spool.hurry()


if __name__ == "__main__":
    from gpuwhy import wiring
    from gpuwhy.main import main

    if "correlator" in sys.argv:
        from gpuwhy_correlator import service
        from gpuwhy_correlator.storage import retention

        service.WATCH_S, retention.SEAL_ROWS, retention.SNAPSHOT_ROWS, retention.MERGE_FILES = 0.1, 20, 5, 3
    wiring._collect = count
    raise SystemExit(main())
