"""What `run` adds to a job, and `check`, `jobs` and `inspect` as whole commands. --scale multiplies the load."""

import os
import statistics
import subprocess
import sys

from harness import figure, options, scratch
from harness.commands import best_of

from rig.nvml import BUSY, Nvml
from rig.recorder import GPUWHY
from rig.stage import Stage

# It computes without a pause, prints its share of the output after each step, and reports the share of its time
# in which it computed. Steps a second would drown in the machine's own changes of speed.
PRINTING_JOB = """
import os, sys, time
rate, seconds = map(float, sys.argv[1:3])
start, steps, printed, computing = time.perf_counter(), 0, 0, 0
while (spent := time.perf_counter() - start) < seconds:
    computing -= time.thread_time()
    sum(range(100_000))
    computing += time.thread_time()
    steps += 1
    line = b"2026-03-01 10:00:00 INFO trainer: step %d loss 1.2345 lr 3.0e-04 grad_norm 0.98\\n" % steps
    printed += os.write(1, line * int((rate * spent - printed) / len(line)))
print(computing / spent, file=open(sys.argv[3], "a"))
"""


def around_a_job(folder, env):
    run, python = [*GPUWHY, "run", "--"], [sys.executable, "-c"]
    for name, job in ("ends at once", ["true"]), ("takes 2 s", ["sleep", "2"]):
        ours, bare = best_of(given.runs, [*run, *job], job, env=env)
        figure(f"run: added to a job that {name}", "s", ours.seconds - bare.seconds, most=0.3)
    rate, paces = 10 * given.scale, [folder / "ours", folder / "bare"]
    ours, bare = ([*python, PRINTING_JOB, f"{rate}e6", str(given.seconds), pace] for pace in paces)
    with (folder / "output").open("wb") as output:
        beside, alone = best_of(given.runs, [*run, *ours], bare, env=env, stdout=output)
    with_us, without = (statistics.median(map(float, pace.read_text().split())) for pace in paces)
    figure(f"run: slows a job that prints {rate} MB/s by", "%", 100 * (1 - with_us / without), most=0.5)
    figure("Its CPU meanwhile, start included", "% of a core", 100 * (beside.cpu_s - alone.cpu_s) / given.seconds)


def timed(name, command, most, env):
    (ours,) = best_of(given.runs, [*GPUWHY, *command], env=env, stderr=subprocess.DEVNULL)
    figure(name, "s", ours.seconds, most=most)


given = options(__doc__, runs=3, seconds=8)
folder = scratch()
nvml = Nvml(folder / "nvml", cards=(cards := 8 * given.scale))
for card in range(cards):
    nvml.set(card, **BUSY)
env = os.environ | nvml.env | {"GPUWHY_DATA_DIR": str(folder / "data"), "GPUWHY_SYSTEM_LOGS": "false"}
around_a_job(folder, env)
timed(f"check, {cards} cards", ["check"], 1, env)
timed("jobs, with no recorder, after those runs", ["jobs"], 0.5, env)
with Stage(scratch(), "up") as stage:
    env |= stage.env | {"GPUWHY_DATA_DIR": str(stage.data)}
    timed("jobs, beside a recorder", ["jobs"], 0.5, env)
    timed("inspect, 4 ranks at work", ["inspect"], 5, env)
    stage.hang("deadlock")
    timed("inspect, 4 ranks that hang", ["inspect"], 5, env)
