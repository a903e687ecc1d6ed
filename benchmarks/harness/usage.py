"""What groups of processes cost over one stretch of time."""

import statistics
import time
from collections import Counter
from typing import NamedTuple

import psutil

WARM_UP_S = 20
MEMORY_READINGS = 15
"""Memory rises for a moment with each snapshot and each look by the rules, so its median is taken."""


class Usage(NamedTuple):
    cpu_percent: float
    pss_mb: float
    gb_a_day: float
    calls_a_second: float


def cpu_s(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def _family(processes):
    parents = [psutil.Process(process.pid) for process in processes]
    return parents + [child for parent in parents for child in parent.children(recursive=True)]


def _counters(processes, nvml):
    family = _family(processes)
    return sum(map(cpu_s, family)), sum(each.io_counters().write_bytes for each in family), nvml.calls


def pss_mb(processes):
    """As if they ran alone: a library counts whole, and once, whichever other processes have it loaded."""
    regions = [region for each in _family(processes) for region in each.memory_maps()]
    files = Counter()
    for region in regions:
        files[region.path] = max(files[region.path], region.rss - region.anonymous)
    return (files.total() + sum(region.anonymous for region in regions)) / 1e6


def measure(seconds, *groups):
    """A usage for each group, which is its processes and the NVML that they call."""
    time.sleep(WARM_UP_S)
    before = [_counters(*group) for group in groups]
    started, memory = time.monotonic(), []
    for reading in range(1, MEMORY_READINGS + 1):
        time.sleep(max(0, started + seconds * reading / MEMORY_READINGS - time.monotonic()))
        memory.append([pss_mb(processes) for processes, _ in groups])
    seconds = time.monotonic() - started
    for group, earlier, sizes in zip(groups, before, zip(*memory, strict=True), strict=True):
        cpu, written, calls = ((new - old) / seconds for new, old in zip(_counters(*group), earlier, strict=True))
        yield Usage(100 * cpu, statistics.median(sizes), written * 86400 / 1e9, calls)
