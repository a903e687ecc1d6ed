"""`explain` on a large job that timed out: its flight-recorder dumps beside torchfrtrace, and its ranks' logs."""

import pickle
import random
import subprocess

from harness import figure, options, scratch
from harness.commands import best_of

import gpuwhy
from rig.collectives import NATIVE_FRAMES, entry, timed_out, told_to_dump
from rig.recorder import GPUWHY

ENTRIES = 2000
GUILTY = 37
STEP = "2026-03-01 10:00:00,{0:03} INFO [rank {1}] step {0} loss {2:.5f} lr 3e-4\n"
TERMINATE = "terminate called after throwing an instance of 'c10::DistBackendError'\n"
STACK = entry(0)["frames"] + [{"name": "forward", "filename": "/srv/model.py", "line": line} for line in range(18)]


def recorded(sequence):
    """With all the fields that PyTorch writes. Like PyTorch, it stores each frame once."""
    done = sequence < ENTRIES
    return entry(sequence, done=done) | {
        "frames": list(STACK),
        "process_group": ("0", "default_pg"),
        **dict.fromkeys(("record_id", "op_id"), sequence),
        **dict.fromkeys(("pg_id", "p2p_seq_id"), 0),
        **dict.fromkeys(("time_discovered_started_ns", "time_discovered_completed_ns")),
        "thread_name": "python3",
        "thread_id": "1",
        "output_sizes": [[64]],
        "output_dtypes": ["Float"],
        "timeout_ms": 600_000,
    }


def check_verdict(folder):
    (incident,) = gpuwhy.explain(folder).incidents
    assert [culprit.rank for culprit in incident.culprits] == [GUILTY], incident


def dumps(folder, world):
    entries = [recorded(sequence) for sequence in range(1, ENTRIES + 1)]
    config = {"0": {"name": "0", "desc": "default_pg", "ranks": str(list(range(world)))}}
    waiting, late = (
        pickle.dumps({"version": "2.10", "pg_config": config, "pg_status": {}, "entries": own}, 2)
        for own in (entries, entries[:-1])
    )
    for rank in range(world):
        (folder / f"trace_{rank}").write_bytes(late if rank == GUILTY else waiting)
    ours, peer = best_of(given.runs, [*GPUWHY, "explain", folder], ["torchfrtrace", folder], stderr=subprocess.DEVNULL)
    figure(f"explain, {world:,} dumps of {ENTRIES:,} entries", "s", ours.seconds, peer.seconds, most=peer.seconds / 5)
    figure("Its CPU", "s", ours.cpu_s, peer.cpu_s)
    figure("Its memory", "MB", ours.memory_mb, peer.memory_mb)
    return folder


def ending(rank):
    return told_to_dump(rank, 70, 70) if rank == GUILTY else timed_out(rank) + NATIVE_FRAMES + TERMINATE


def logs(folder, world):
    """One file a rank, or a host where that would be more files than `explain` takes."""
    ranks_in_a_file = 1 if world <= 10_000 else 8
    for first in range(0, world, ranks_in_a_file):
        ranks = range(first, first + ranks_in_a_file)
        steps = (STEP.format(step, rank, random.random()) for step in range(200) for rank in ranks)
        (folder / f"{first // ranks_in_a_file}.log").write_text("".join([*steps, *map(ending, ranks)]))
    (ours,) = best_of(given.runs, [*GPUWHY, "explain", folder])
    figure(f"explain, the logs of {world:,} ranks", "s", ours.seconds, most=2.25 * given.scale)
    figure("Its CPU", "s", ours.cpu_s)
    figure("Its memory", "MB", ours.memory_mb, most=400 * given.scale)
    return folder


given = options(__doc__, runs=2)
# The verdicts are checked last, since a child's peak memory starts at that of its parent.
for written in dumps(scratch(), 256 * given.scale), logs(scratch(), 4096 * given.scale):
    check_verdict(written)
