"""The memory of `gpuwhy up` while it takes a day of 8 busy cards and of a job's log, as fast as it can.

`--scale` multiplies the days.
"""

import sys
import time
from contextlib import closing
from statistics import median

from harness import figure, options, scratch
from harness.machine import Machine
from harness.readings import columns
from harness.usage import pss_mb

from gpuwhy_bus.folder import wake_consumer
from gpuwhy_bus.spool import Spool
from gpuwhy_schemas.telemetry import GpuSamples
from rig.recorder import Recorder

CARDS = 8
BATCH_S = 10
STEP_S = 600
# Retention, snapshots and the periodic rules go by the clock, so they are hurried too.
HURRIED = """
from gpuwhy.main import main
from gpuwhy_correlator.incidents import rule_schedule
from gpuwhy_correlator import service
service.WATCH_S = service.PUBLISH_S = service.ACKNOWLEDGE_S = rule_schedule.QUICK_S = 0.5
rule_schedule.THOROUGH_S = 5
main()
"""


def feed(start, spool, log):
    """Ten minutes: their samples, ten log lines a second, and one failure."""
    samples, size = columns(start, STEP_S, CARDS), CARDS * 10 * BATCH_S
    starts = range(0, len(samples["time"]), size)
    spool.publish(GpuSamples(**{name: values[at : at + size] for name, values in samples.items()}) for at in starts)
    with log.open("a") as file:
        file.writelines(f"step {step} loss 0.25\n" for step in range(10 * STEP_S))
        file.write("RuntimeError: CUDA error: an illegal memory access was encountered\n")


given = options(__doc__, hours=24)
hours, sizes = given.hours * given.scale, []
with Machine(scratch(), busy=True) as machine:
    data_dir, logs, launcher = machine.folder / "data", machine.folder / "logs", [sys.executable, "-c", HURRIED]
    recorder = Recorder(data_dir, "--log", logs, env=machine.driver("gpuwhy").env, launcher=launcher)
    with recorder, closing(Spool(data_dir / "spool/day.db", "host0", "1")) as spool:
        for step, start in enumerate(range(int(time.time()) - hours * 3600, int(time.time()), STEP_S)):
            feed(start, spool, logs / f"{step // 6}.log")
            wake_consumer(data_dir)
            while spool.read(0, 0):
                assert recorder.process.poll() is None
                time.sleep(0.05)
            sizes.append(pss_mb([recorder.process]))
quarters = [median(sizes[len(sizes) * part // 4 : len(sizes) * (part + 1) // 4]) for part in range(4)]
for part, size in enumerate(quarters):
    most = 1.1 * quarters[1] if part == 3 else None
    figure(f"PSS in hours {hours * part // 4} to {hours * (part + 1) // 4}", "MB", size, most=most)
figure("PSS at its highest", "MB", max(sizes))
