import time

from gpuwhy_correlator.storage.history import GRACE_S
from gpuwhy_correlator.storage.retention import DAY_S, MERGE_FILES, SEAL_ROWS, SEAL_S, SNAPSHOT_ROWS
from gpuwhy_correlator.storage.snapshot import attach
from rig.store import START, opened


def test_tables_are_sealed_when_large_or_overdue_but_the_inventory_never(tmp_path):
    with opened(tmp_path) as store:
        store.database.append("recent.gpu_inventory", {"time": [START], "gpu_uuid": ["GPU-0"]})
        store.samples(START, 10)
        assert not store.retention.seal(START + 1)
        store.samples(START + 10, SEAL_ROWS)
        assert store.retention.seal(START + 2)
        store.samples(START, 5)
        assert store.retention.seal(START + SEAL_S)
        assert (store.count(), store.count("recent.gpu_samples")) == (SEAL_ROWS + 15, 0)
        store.tidy(START + 400 * DAY_S)
        assert (store.count(), store.count("gpus")) == (0, 1)


def test_a_minute_of_busy_cards_is_sealed_before_the_routine_snapshot(tmp_path):
    with opened(tmp_path) as store:
        for rows, unsealed in ((SNAPSHOT_ROWS - 1, SNAPSHOT_ROWS - 1), (1, 0)):
            store.samples(START, rows, step=0.01)
            store.tidy(START + 60)
            assert store.count("recent.gpu_samples") == unsealed
        assert store.count() == SNAPSHOT_ROWS


def test_rows_with_no_time_survive_sealing(tmp_path):
    with opened(tmp_path) as store:
        for times in ([None], [START, None], [START]):
            store.database.append("recent.log_lines", {"time": times})
            store.history.seal(["log_lines"], START)
        assert store.count("log_lines") == 4


def test_small_files_merge_and_a_past_day_becomes_one_file(tmp_path):
    with opened(tmp_path) as store:
        for n in range(MERGE_FILES + 3):
            store.sealed_samples(START + 100 * n, 100)
            store.tidy(START + 100 * n + 100)
        assert len(store.history.segments()) == 4
        rows = store.database.rows("FROM gpu_samples ORDER BY time")
        store.tidy(START + DAY_S)
        assert len(store.history.segments()) == 1
        assert store.database.rows("FROM gpu_samples ORDER BY time") == rows


def test_a_client_with_an_old_snapshot_has_an_hour(tmp_path):
    with opened(tmp_path) as store:
        store.sealed_samples(START, 100)
        store.sealed_samples(START + 100, 100)
        store.publish()
        client = attach(tmp_path / "gpuwhy.duckdb")
        store.tidy(START + DAY_S)
        store.publish()
        store.history.sweep(time.time() + GRACE_S - 60, 1e9)
        assert client.execute("SELECT count(power_w) FROM gpu_samples").fetchall() == [(200,)]
        (store.history.folder / "mine.parquet").touch()
        store.history.sweep(time.time() + GRACE_S + 60, 1e9)
        assert {path.name for path in store.history.folder.iterdir()} == {
            "mine.parquet",
            store.history.segments()[0].file,
        }


def test_old_history_goes_and_an_incidents_window_stays_longer(tmp_path):
    with opened(tmp_path) as store:
        for host in ("box", "victim", "bystander"):
            store.sealed_samples(START, 3600, host=host)
        store.sealed_samples(START + 20 * DAY_S, 10)
        store.incident(START + 1800, victims=["victim"])
        store.tidy(START + 31 * DAY_S)
        per_host = "SELECT host, count(*), epoch(min(time)) FROM gpu_samples GROUP BY host ORDER BY host"
        assert store.database.rows(per_host) == [("box", 671, START + 1200), ("victim", 661, START + 1200)]
        store.tidy(START + 359 * DAY_S)
        assert (store.count(), store.count("incidents")) == (2 * 661, 1)
        store.tidy(START + 361 * DAY_S)
        assert (store.count(), store.count("incidents")) == (0, 0)


def test_the_size_limit_drops_the_oldest_first_and_spares_windows(tmp_path):
    with opened(tmp_path, retention_gb=0.0002) as store:
        store.incident(START + 700)
        for n in range(40):
            store.sealed_samples(START + 2000 * n, 2000)
            store.tidy(START + 2000 * n + 2000)
        store.tidy(START + 80_000)
        assert 100_000 < sum(path.stat().st_size for path in store.history.folder.iterdir()) <= 200_000
        assert store.count("around(gpu_samples, null)") == 661
        assert store.count(f"gpu_samples WHERE epoch(time) BETWEEN {START + 761} AND {START + 10_000}") == 0
        assert store.count(f"gpu_samples WHERE epoch(time) >= {START + 70_000}") == 10_000
