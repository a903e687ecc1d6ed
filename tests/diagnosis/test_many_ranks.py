"""`explain` on one log for each rank. Above some number of logs only a few are judged, and the verdict is the same."""

import pytest

import gpuwhy
from gpuwhy.inputs import families, reading
from gpuwhy_tailer import saved
from rig.collectives import timed_out, told_to_dump
from rig.diagnosing import training

RANKS = range(30)
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.00 GiB. GPU {rank} has 1.{rank} GiB free."
PEER_GONE = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.{rank}]:4711"


def raised(rank, error, minute=10):
    lines = ["Traceback (most recent call last):", '  File "/srv/fit.py", line 7, in <module>', "    step()", error]
    last_step = f"2026-03-01 10:{minute:02}:{rank // 2:02}.{rank:03} step 70 loss 0.1\n"
    return last_step + "".join(f"[rank{rank}]: {line.format(rank=rank)}\n" for line in lines)


def each_rank(ending, name="{rank}.log", ranks=RANKS):
    return {name.format(rank=rank): training(70) + ending(rank) for rank in ranks}


def explain(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    return gpuwhy.explain(folder)


def culprits(explanation):
    return sorted([culprit.rank for culprit in incident.culprits] for incident in explanation.incidents)


@pytest.mark.parametrize("error", [OOM, "IndexError: index {rank} is out of bounds"], ids=["known", "unknown"])
def test_ranks_that_die_of_one_error_are_one_crash_whatever_their_numbers(tmp_path, error):
    found = explain(tmp_path, each_rank(lambda rank: raised(rank, error)))
    assert culprits(found) == [list(RANKS)]
    assert (found.incidents[0].count, len(found.jobs)) == (1, 1)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("1.log", raised(0, OOM.replace("3.00", "4.00"))),
        ("1.log", raised(1, OOM, minute=15)),
        ("tuning.log", raised(1, OOM)),
    ],
    ids=["the same rank", "later", "another name"],
)
def test_other_jobs_that_die_of_a_like_error_stay_apart(tmp_path, name, other):
    assert len(explain(tmp_path, {"0.log": raised(0, OOM), name: other}).incidents) == 2


def hosts():
    said = {host: [timed_out(rank) for rank in range(4 * host, 4 * host + 4) if rank != 17] for host in RANKS}
    return {f"node{host}.out": training(70) + "".join(own[:: (-1) ** host]) for host, own in said.items()}


WAITING = each_rank(timed_out)
JOBS = {
    "one came late": (WAITING | each_rank(lambda rank: told_to_dump(rank, 70, 70), ranks=[17]), [[17]]),
    "one said nothing": (WAITING | each_rank(lambda rank: "", ranks=[17]), [[17]]),
    "one made another call": (WAITING | each_rank(lambda rank: timed_out(rank, size=8), ranks=[17]), [[17]]),
    "one ran out of memory": (WAITING | each_rank(lambda rank: raised(rank, OOM, minute=0), ranks=[17]), [[17]]),
    "the others lost it": (each_rank(lambda rank: raised(rank, OOM if rank == 17 else PEER_GONE)), [[17]]),
    "a log for each host": (hosts(), [[17]]),
    "all ran out of memory": (each_rank(lambda rank: raised(rank, OOM)), [list(RANKS)]),
    "all lost their card": (
        each_rank(lambda rank: raised(rank, "RuntimeError: CUDA error: unspecified launch failure")),
        [list(RANKS)],
    ),
    "two jobs": (
        each_rank(timed_out, "slurm-1_{rank}.out", set(RANKS) - {17})
        | each_rank(timed_out, "slurm-2_{rank}.out", set(RANKS) - {23}),
        [[23]],  # The same failure twice is one incident, which tells of one of its jobs.
    ),
    "two attempts": (
        each_rank(lambda rank: raised(rank, OOM), "1-{rank}.log")
        | each_rank(lambda rank: raised(rank, "KeyError: 'x'", minute=30), "2-{rank}.log"),
        [list(RANKS)] * 2,
    ),
}


@pytest.fixture
def as_if_many(monkeypatch):
    return lambda: [monkeypatch.setattr(module, "MANY_LOGS", 10) for module in (families, reading)]


def verdicts(explanation):
    """Which of several equal logs is quoted is arbitrary."""
    told = {"cause", "title", "confidence", "time", "last_time", "count", "culprits", "evidence", "advice"}
    return [incident.model_dump(include=told) | {"jobs": len(incident.jobs)} for incident in explanation.incidents]


def judged(explanation):
    return explanation.database.rows("SELECT count(*) FROM state.streams")[0][0]


@pytest.mark.parametrize("job", JOBS)
def test_a_few_logs_answer_for_those_like_them(tmp_path, as_if_many, job):
    files, at_fault = JOBS[job]
    whole = explain(tmp_path, files)
    as_if_many()
    quick = gpuwhy.explain(tmp_path)
    assert culprits(quick) == at_fault
    assert (verdicts(quick), quick.inputs) == (verdicts(whole), whole.inputs)
    assert judged(whole) == len(files) > 2 * judged(quick)


def test_long_logs_answer_for_each_other_too(tmp_path, as_if_many, monkeypatch):
    monkeypatch.setattr(saved, "BLOCK_BYTES", 10_000)
    as_if_many()
    found = explain(tmp_path, {name: training(400) + text for name, text in JOBS["one came late"][0].items()})
    assert (culprits(found), judged(found)) == ([[17]], 10)
    assert {each["records"] for each in found.inputs} == {471, 472}


def test_jobs_that_name_no_rank_are_each_counted(tmp_path, as_if_many):
    as_if_many()
    (incident,) = explain(tmp_path, each_rank(lambda rank: raised(0, OOM).replace("[rank0]: ", ""))).incidents
    assert (incident.count, len(incident.jobs)) == (30, 30)


def test_telemetry_among_the_logs_is_still_read(tmp_path, as_if_many):
    as_if_many()
    rows = "".join(f"2026/03/01 10:09:{second:02}.000, 0, 61\n" for second in range(60))
    found = explain(tmp_path, WAITING | {"99.log": f"timestamp, index, temperature.gpu\n{rows}"})
    assert found.gpus[0]["max_temperature_c"] == 61
