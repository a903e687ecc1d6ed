"""The bytes that the same readings of 8 cards at 10 Hz take in history/ and in Prometheus's blocks."""

import subprocess

from harness import figure, options, scratch
from harness.readings import WITH_BURSTS, columns, record

from gpuwhy_correlator.storage.database import literal
from gpuwhy_correlator.storage.retention import DAY_S
from rig.nats import TOOLS
from rig.store import START, opened

CARDS = 8
SEAL_S = 60
"""As often as a recorder seals so many cards' samples."""

given = options(__doc__, seconds=7200)
folder, seconds = scratch(), given.seconds * given.scale
names = [*list(columns(START, 1, 1))[2:], "power_min_w", "power_max_w"]
metrics = ", ".join(f"{name}::DOUBLE AS {name}" for name in names)
with opened(folder / "data") as store:
    for start in range(START, START + seconds, SEAL_S):
        store.tidy(record(store, start, SEAL_S, CARDS, WITH_BURSTS))
    store.tidy(START + seconds + DAY_S)
    ours, rows = sum(segment.bytes for segment in store.history.segments()), store.count()
    # A block of Prometheus spans two hours, and promtool reads its whole input once for each.
    for start in range(START, START + seconds, 7200):
        lines = f"""
            SELECT printf('%s{{gpu="%s"}} %s %.3f', metric, gpu_uuid, value::VARCHAR, epoch(time))
            FROM (SELECT time, gpu_uuid, {metrics} FROM gpu_samples WHERE epoch_ms(time) // 7200000 = {start // 7200})
                UNPIVOT (value FOR metric IN (COLUMNS(* EXCLUDE (time, gpu_uuid))))
            ORDER BY time"""
        store.database.rows(f"COPY ({lines}) TO {literal(folder / 'points')} (HEADER false, QUOTE '', DELIMITER '|')")
        with (folder / "points").open("a") as points:
            points.write("# EOF\n")
        backfill = [TOOLS / "promtool", "tsdb", "create-blocks-from", "-q", "openmetrics", "points", "blocks"]
        subprocess.run(backfill, cwd=folder, check=True)
peer = sum(path.stat().st_size for path in (folder / "blocks").rglob("*") if path.is_file())
figure("One card's sample", "bytes", ours / rows, peer / rows, most=peer / rows / 2)
figure("A day of 8 busy cards", "MB", *(size / rows * CARDS * 10 * DAY_S / 1e6 for size in (ours, peer)))
