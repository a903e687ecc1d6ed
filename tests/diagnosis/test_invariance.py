"""The verdict is a function of the lines alone: not of chunks, restarts, limits, other jobs, or the command."""

import os
import random
import sys
import time

import pytest

import gpuwhy
from gpuwhy_schemas.jobs import Job, JobStatus, Rank
from gpuwhy_tailer import streams
from gpuwhy_tailer.plugin import Chunk, Origin
from rig import recorder
from rig.diagnosing import NOW, Pipeline, catalogue, training
from rig.logs import random_chunks, random_log
from rig.tailing import append

SEEDS = range(int(os.environ.get("SEEDS", "30")))


def verdicts(incidents):
    return sorted(
        (each.severity, each.cause, each.confidence, each.root_line.line, each.root_line.text, each.count, each.advice)
        for each in incidents
    )


def explained(log, folder):
    (folder / "saved.log").write_bytes(log.data)
    return gpuwhy.explain(folder / "saved.log").incidents


class Recording(Pipeline):
    """The tailer's streams and the correlator, either of which is now and then killed and started again."""

    def __init__(self, seed, monkeypatch):
        super().__init__()
        monkeypatch.setattr(streams, "SILENCE_S", -1)
        self._draw, self._checkpoints = random.Random(seed), {}
        self._streams = streams.Streams(catalogue(), {})

    def feed(self, source, data, at, job=None, ended=False):
        excerpts = self._streams.take(Chunk(source, data, origin=Origin(time=NOW + at, job=job), ended=ended))
        # A silence in the middle of a line has that line shown twice, which is a documented limit.
        if data.endswith(b"\n") and self._draw.random() < 0.5:
            excerpts += self._streams.notice_silences()
        self.send(excerpts)
        self._checkpoints = {key: text for key, text in (self._checkpoints | self._streams.changes()).items() if text}
        if self._draw.random() < 0.15:
            self._streams = streams.Streams(catalogue(), self._checkpoints)
        if self._draw.random() < 0.15:
            self.restart()


@pytest.mark.parametrize("seed", SEEDS)
def test_any_log_in_any_chunks_with_restarts_anywhere_gives_the_same_incidents(seed, tmp_path, monkeypatch):
    log = random_log(seed)
    saved = explained(log, tmp_path)
    failures = [each for each in saved if each.severity == "failure"]
    assert {(each.cause, each.root_line.text) for each in failures} == set(log.crashes)
    assert sum(each.count for each in failures) == len(log.crashes)

    for job in (None, Job(id="run", pid=7, command="train", start=NOW)):
        live = Recording(seed, monkeypatch)
        live.send([JobStatus(job=job, logs=["app.log"])] if job else [])
        for chunk in random_chunks(log.data, seed, most=25):
            live.feed("app.log", chunk, 1, job)
        live.feed("app.log", b"", 1, job, ended=True)
        live.send([JobStatus(job=job, end=NOW + 1, exit_code=log.exit_code)] if job else [])
        assert verdicts(live.incidents) == verdicts(saved)


@pytest.mark.parametrize("last_words", ["Invalid tensor layout for projection", "ERROR: the mesh has no devices"])
def test_a_log_that_falls_silent_on_a_complaint_is_judged_like_a_saved_one(last_words, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "SILENCE_S", -1)
    (tmp_path / "app.log").write_bytes(data := f"{training(100)}{last_words}\n".encode())
    followed, live = streams.Streams(catalogue(), {}), Pipeline()
    live.send([*followed.take(Chunk("app.log", data, origin=Origin(time=NOW))), *followed.notice_silences()])
    assert [each.root_line.text for each in live.incidents] == [last_words]
    assert verdicts(live.incidents) == verdicts(gpuwhy.explain(tmp_path / "app.log").incidents)


@pytest.mark.parametrize("seed", SEEDS[::10])
def test_the_real_commands_agree(seed, tmp_path):
    log = random_log(1000 + seed, most_errors=120)
    wanted, chunks = verdicts(explained(log, tmp_path)), random_chunks(log.data, seed, most=12)
    quiet = {"GPUWHY_SYSTEM_LOGS": "false"}

    replay = f"import os, time\nfor chunk in {chunks!r}: os.write(1, chunk); time.sleep(0.02)\nexit({log.exit_code})"
    (tmp_path / "replay.py").write_text(replay)
    recorder.gpuwhy("run", "--data-dir", tmp_path / "run", "--", sys.executable, tmp_path / "replay.py", env=quiet)
    assert verdicts(gpuwhy.open(tmp_path / "run").incidents()) == wanted

    followed, draw = tmp_path / "followed.log", random.Random(seed)
    with recorder.Recorder(tmp_path / "up", "--log", followed) as up:
        for number, chunk in enumerate(chunks):
            append(followed, chunk)
            time.sleep(draw.random() / 5)
            if number % 4 == 1:
                up.kill()
                up.start(wait=False)
        recorder.wait_for(lambda: verdicts(gpuwhy.open(up.data_dir).incidents()) == wanted, f"{wanted}")


def events_of(number, seed):
    """A job on a card that others share. It may end in silence, or with an Xid."""
    draw, log = random.Random(seed), random_log(seed, most_runs=1, most_errors=10)
    job = Job(id=f"job{number}", pid=100 + number, command=f"python job{number}.py", user="ada", start=NOW)
    source, ranks = f"job{number}.log", [Rank(pid=job.pid, gpus=["GPU-0"])]
    yield lambda live, at: live.send([JobStatus(job=job, ranks=ranks, logs=[source])])
    for chunk in random_chunks(log.data, seed, most=4):
        yield lambda live, at, chunk=chunk: live.feed(source, chunk, at)
    if [cause for cause, _ in log.crashes] == ["program_fault"]:
        xid = f"NVRM: Xid (PCI:0000:01:00): 31, pid={job.pid}, name=python, MMU Fault\n"
        yield lambda live, at: live.kernel(xid, at=at)
    code = log.exit_code or draw.choice([0, -9, -11, 3])
    yield lambda live, at: live.feed(source, b"", at, ended=True)
    yield lambda live, at: live.send([JobStatus(job=job, end=NOW + at, exit_code=code)])


def by_job(live):
    return sorted(
        (each.job.id, each.severity, each.cause, each.title, each.count, [job.id for job in each.jobs])
        for each in live.incidents
    )


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_unrelated_jobs_interleaved_in_any_way_get_the_incidents_that_each_gets_alone(seed, monkeypatch):
    jobs, alone = [list(events_of(number, 10 * seed + number)) for number in range(4)], []
    turns = [number for number, events in enumerate(jobs) for _ in events]
    random.Random(seed).shuffle(turns)
    for number, events in enumerate(jobs):
        live = Recording(seed, monkeypatch)
        for event, at in zip(events, (at for at, turn in enumerate(turns) if turn == number), strict=True):
            event(live, at / 10)
        alone += by_job(live)

    live = Recording(seed, monkeypatch)
    for at, turn in enumerate(turns):
        jobs[turn].pop(0)(live, at / 10)
    assert by_job(live) == sorted(alone)
