"""The recording commands, and how a review finds and reaches them."""

import asyncio
import grp
import json
import os
import socket
import stat
import sys
import tempfile
from contextlib import ExitStack, chdir, closing, contextmanager
from pathlib import Path

import pytest

from gpuwhy import Refusal
from gpuwhy.recording import find_data_dir
from gpuwhy_bus.folder import wake_consumer
from gpuwhy_bus.spool import Spool
from gpuwhy_correlator.batcher import COMMIT_ROWS
from gpuwhy_correlator.storage.requests import ask_for_snapshot
from gpuwhy_correlator.storage.snapshot import attach
from gpuwhy_schemas.settings import Settings
from gpuwhy_schemas.subjects import INCIDENTS
from gpuwhy_schemas.telemetry import HostSamples
from rig.numbered import numbered
from rig.recorder import Recorder, gpuwhy, query, wait_for
from rig.store import START, opened

CRASH = "RuntimeError: CUDA error: an illegal memory access was encountered\n"
NOBODY = 65534


def published(data, view):
    """What a stock client sees, which asks nobody for a fresh snapshot."""
    return attach(data / "gpuwhy.duckdb").execute(f"FROM {view}").fetchall()


def test_up_publishes_an_incident_unasked_and_stores_its_last_events(tmp_path):
    data, log = tmp_path / ("long-" * 30), tmp_path / "job\x1b[2J.log"
    with Recorder(data, "--log", log) as recorder:
        log.write_text(CRASH)
        (incident,) = wait_for(lambda: published(data, "incidents"))
        assert ask_for_snapshot(data)
        assert recorder.stop() == 0
    assert {row[1:3] for row in published(data, "services")} == {("collector", "stopped"), ("tailer", "stopped")}
    assert str(data) in recorder.output
    assert f"gpuwhy show {incident[0]}" in recorder.output
    assert "\x1b" not in recorder.output
    assert stat.S_IMODE(data.stat().st_mode) == 0o700


@pytest.mark.parametrize("bus", ["folder", "nats"])
def test_three_services_make_one_recorder(tmp_path, request, bus):
    flags = ["--nats", request.getfixturevalue("nats_server").url] if bus == "nats" else []
    node = tmp_path / ("node" if flags else "data")
    (tmp_path / "job.log").write_text(CRASH)
    with (
        Recorder(node, *flags, command="collector"),
        Recorder(node, *flags, "--log", tmp_path / "job.log", command="tailer"),
        Recorder(tmp_path / "data", *flags, command="correlator") as correlator,
    ):
        assert correlator.wait_for_rows("SELECT cause FROM incidents") == [{"cause": "program_fault"}]
        assert correlator.wait_for_rows("FROM host_samples")


def test_incidents_are_announced_on_nats(tmp_path, nats_server):
    async def crash(client):
        announcements = await client.subscribe(INCIDENTS)
        await client.flush()
        await asyncio.to_thread((tmp_path / "job.log").write_text, CRASH)
        return json.loads((await announcements.next_msg(60)).data)

    with Recorder(tmp_path / "data", "--nats", nats_server.url, "--log", tmp_path / "job.log"):
        assert nats_server.call(crash)["cause"] == "program_fault"


def test_a_review_is_up_to_date_with_a_recorder_and_without(tmp_path):
    with Recorder(tmp_path, command="correlator") as recorder, ExitStack() as idlers:
        with chdir(tmp_path / "run"):
            for _ in range(100):
                idlers.enter_context(socket.socket(socket.AF_UNIX)).connect("snapshot.sock")
        spool = Spool(tmp_path / "spool/test.db", "box")
        for number in range(1, 4):
            spool.publish([numbered(number)])
            assert len(recorder.query("FROM readings")) == number
    spool.publish([numbered(4)])
    assert len(query(tmp_path, "FROM readings")) == 4
    assert len(published(tmp_path, "readings")) == 3


def test_a_flood_of_readings_is_sealed_before_the_clock_asks_for_it(tmp_path):
    start = "from gpuwhy_correlator import service as s; s.WATCH_S, s.WATCH_BYTES = 3600, 100_000"
    launcher = [sys.executable, "-c", f"{start}; from gpuwhy.main import main; main()"]
    with Recorder(tmp_path, command="correlator", launcher=launcher):
        Spool(tmp_path / "spool/a.db", "box").publish([HostSamples(time=[START] * COMMIT_ROWS)])
        wake_consumer(tmp_path)
        wait_for(lambda: len(published(tmp_path, "host_samples")) == COMMIT_ROWS)
        assert published(tmp_path, "recent.host_samples") == []


def test_a_kill_loses_nothing_that_was_published_even_if_the_spool_is_gone(tmp_path):
    with Recorder(tmp_path, command="correlator") as recorder, closing(Spool(tmp_path / "spool/a.db", "box")) as spool:
        spool.publish([numbered(1), numbered(2)])
        recorder.wait_for_rows("FROM readings")
    for path in tmp_path.glob("spool/a.db*"):
        path.unlink()
    with Recorder(tmp_path, command="correlator") as recorder:
        assert recorder.query("SELECT value FROM readings ORDER BY 1") == [{"value": 1}, {"value": 2}]
        assert "damaged" not in recorder.output


def test_a_kill_and_a_torn_snapshot_lose_nothing(tmp_path):
    with Recorder(tmp_path, command="correlator") as recorder, closing(Spool(tmp_path / "spool/a.db", "box")) as spool:
        for number in (1, 2):
            spool.publish([numbered(number)])
            recorder.wait_for_rows(f"FROM readings WHERE value = {number}")
    (tmp_path / "gpuwhy.duckdb").unlink()
    with Recorder(tmp_path, command="correlator") as recorder:
        assert recorder.query("SELECT value FROM readings ORDER BY 1") == [{"value": 1}, {"value": 2}]


def test_a_review_says_where_a_killed_recorders_data_ends(tmp_path):
    with Recorder(tmp_path) as recorder:
        recorder.wait_for_rows("FROM services")
    assert "no recorder answers" in gpuwhy("sql", "FROM services", "--data-dir", tmp_path).stderr


def test_a_second_process_for_a_service_is_refused(tmp_path):
    with Recorder(tmp_path, command="correlator") as first:
        second = gpuwhy("up", "--data-dir", tmp_path, "--no-system-logs", timeout=60)
        assert second.returncode == 2
        assert f"a correlator already records in {tmp_path} (pid {first.process.pid})" in second.stderr
        assert ask_for_snapshot(tmp_path)


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ({"GPUWHY_DATA_GROUP": "no-such-group"}, "no such group"),
        ({"GPUWHY_NATS": "http://127.0.0.1"}, "looks like nats://"),
        ({"GPUWHY_NATS": "nats://127.0.0.1", "GPUWHY_NATS_CA": "missing.pem"}, "nats_ca"),
        ({"GPUWHY_SIGNATURES": "missing.toml"}, "missing.toml"),
        ({"GPUWHY_DATA_DIR": __file__}, "cannot record in"),
    ],
)
def test_a_bad_set_up_is_refused(tmp_path, env, reason):
    result = gpuwhy("tailer", "--no-system-logs", env={"GPUWHY_DATA_DIR": str(tmp_path)} | env, timeout=60)
    assert result.returncode == 2
    assert reason in result.stderr


def test_a_group_may_read(tmp_path):
    with Recorder(tmp_path, command="correlator", env={"GPUWHY_DATA_GROUP": grp.getgrgid(os.getgid()).gr_name}):
        assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path, tmp_path / "history")} == {0o2750}


def test_a_shared_folder_stays_open_and_the_recording_in_it_private(tmp_path):
    (tmp_path / "thesis.tex").touch()
    tmp_path.chmod(0o755)
    with Recorder(tmp_path, command="correlator"):
        assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755
        assert {path.name for path in tmp_path.iterdir() if path.stat().st_mode & 0o044} <= {"thesis.tex"}


@pytest.fixture
def usual_places(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuwhy.recording.SYSTEM_DATA_DIR", tmp_path / "system")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "system", tmp_path / "data"


def test_the_folder_being_recorded_is_found_with_no_flag(usual_places):
    system, local = usual_places
    with pytest.raises(Refusal, match="nothing is recorded"):
        find_data_dir(Settings())
    with Recorder(local, command="correlator"):
        with opened(system) as store:
            store.publish()
        os.utime(system / "gpuwhy.duckdb", (4e9, 4e9))
        assert find_data_dir(Settings()) == local
    assert find_data_dir(Settings()) == system


@contextmanager
def as_user(uid):
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.mark.root
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_what_root_records_in_a_users_folder_is_that_users_alone():
    with tempfile.TemporaryDirectory() as name:
        data = Path(name)
        os.chown(data, NOBODY, NOBODY)
        with Recorder(data) as recorder:
            recorder.wait_for_rows("FROM host_samples")
            with as_user(NOBODY):
                assert ask_for_snapshot(data)
                assert (data / "gpuwhy.duckdb").read_bytes()
            with as_user(NOBODY - 1), pytest.raises(Refusal, match="no permission"):
                find_data_dir(Settings(data_dir=data))
            recorder.stop()
        assert {path.stat().st_uid for path in data.rglob("*")} == {NOBODY}


def test_the_documented_event_is_stored_once(tmp_path, nats_server):
    docs = (Path(__file__).parents[2] / "docs/events.md").read_text()
    event = docs.partition("```json\n")[2].partition("```")[0].encode()
    with Recorder(tmp_path / "data", "--nats", nats_server.url, command="correlator") as recorder:
        wait_for(lambda: nats_server.call(lambda client: client.jetstream().streams_info()))
        for message in (event, event, b"not json"):
            nats_server.call(lambda client, data=message: client.jetstream().publish("gpuwhy.events.box.pdu", data))
        assert recorder.wait_for_rows("SELECT records FROM gaps") == [{"records": 1}]
        assert recorder.query("SELECT value FROM readings ORDER BY time") == [{"value": 912}, {"value": 1480.5}]
