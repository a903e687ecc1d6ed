"""What recording costs on a real GPU: the time of each NVML call, and how much it slows a busy job."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import pynvml

from gpuwhy_collector.nvml.card import Card
from gpuwhy_collector.nvml.watch import Watch

JOB = Path(__file__).parents[1] / "tests/gpu/cuda_job.py"
WARM_UP_S = 5


def time_calls(rounds):
    """Times the very calls that the collector makes on GPU 0."""
    spent = defaultdict(list)
    look_up = pynvml._nvmlGetFunctionPointer

    def timed(name):
        function = look_up(name)

        def call(*arguments):
            start = time.perf_counter()
            status = function(*arguments)
            spent[name].append(1e6 * (time.perf_counter() - start))
            return status

        return call

    card = Card(0, pynvml.nvmlDeviceGetHandleByIndex(0))
    watch = Watch(card, card.inventory() | {"driver_version": None}, defaultdict(list))
    pynvml._nvmlGetFunctionPointer = timed
    for _ in range(rounds):
        watch.sample(time.time(), busy=True)
        watch.read_bursts()
        for periodic in watch.periodic_reads:
            periodic.read()
        time.sleep(0.1)
    pynvml._nvmlGetFunctionPointer = look_up
    print(f"{'call':50}{'median µs':>12}{'worst µs':>12}")
    for name, times in sorted(spent.items(), key=lambda item: -statistics.median(item[1])):
        print(f"{name:50}{statistics.median(times):12.1f}{max(times):12.1f}")


def launch_rate(seconds):
    return float(subprocess.check_output([sys.executable, JOB, "busy", str(seconds)]))


def recorded_launch_rate(seconds):
    with tempfile.TemporaryDirectory() as folder:
        recorder = subprocess.Popen([sys.executable, "-m", "gpuwhy", "up", "--data-dir", folder, "--no-system-logs"])
        try:
            time.sleep(WARM_UP_S)
            rate = launch_rate(seconds)
            if recorder.poll() is not None:
                sys.exit("The recorder ended early, so the run says nothing.")
            return rate
        finally:
            recorder.terminate()
            recorder.wait()


def measure_slowdown(pairs, seconds):
    """Runs alternate, and each follows the same rest, so that a card that warms up favours neither side."""
    slowdowns = []
    for _ in range(pairs):
        time.sleep(WARM_UP_S)
        alone = launch_rate(seconds)
        slowdowns.append(100 * (1 - recorded_launch_rate(seconds) / alone))
    print(
        f"slowdown of a busy job: {statistics.median(slowdowns):.2f} % (median of {pairs} pairs,"
        f" {min(slowdowns):.2f} to {max(slowdowns):.2f}; the target is under 0.5 %)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5, help="runs with and without the recorder")
    parser.add_argument("--seconds", type=float, default=20, help="length of each run")
    arguments = parser.parse_args()
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as problem:
        sys.exit(f"This benchmark needs an NVIDIA GPU: {problem}.")
    print(pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByIndex(0)), pynvml.nvmlSystemGetDriverVersion())
    time_calls(rounds=50)
    pynvml.nvmlShutdown()
    measure_slowdown(arguments.pairs, arguments.seconds)


if __name__ == "__main__":
    main()
