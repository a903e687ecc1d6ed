"""Generated telemetry: as a recording's past, or as the batches that a collector would send."""

import time
from pathlib import Path

from gpuwhy_correlator.incidents.rule_schedule import SPAN_S
from gpuwhy_correlator.storage.database import connect
from gpuwhy_correlator.storage.retention import SEAL_ROWS
from rig.store import opened

QUERY = Path(__file__).with_suffix(".sql").read_text()
WITH_BURSTS = f"""SELECT *, floor(power_w) - hash(time, gpu_uuid, 'low') % 200 AS power_min_w,
    ceil(power_w) + hash(time, gpu_uuid, 'high') % 200 AS power_max_w
FROM ({QUERY})"""
"""With the power buffer's two columns, for a load that swings by up to 200 W each way within every sample."""
_INVENTORY = f"""INSERT INTO recent.gpu_inventory BY NAME
SELECT time, host, gpu_uuid, (row_number() OVER () - 1) % 8 AS gpu_index, 88 AS max_operating_temperature_c
FROM ({QUERY})"""


def describe_cards(store, start, cards):
    store.database.rows(_INVENTORY, start=start, cards=cards, rows=cards)


def record(store, start, seconds, cards, query=QUERY):
    """Stores and seals them, and returns the time at which they end."""
    insert = f"INSERT INTO recent.gpu_samples BY NAME {query}"
    store.database.rows(insert, start=start, cards=cards, rows=cards * 10 * seconds)
    store.history.seal(["gpu_samples"], start + seconds)
    return start + seconds


def fill_window(data_dir, cards):
    """A past that reaches up to now, so that the periodic rules have their whole window to read from the start."""
    seconds = max(15, SEAL_ROWS // (cards * 10))
    with opened(data_dir) as store:
        store.database.rows("RESET threads")
        at = time.time() - SPAN_S
        describe_cards(store, at, cards)
        while (left := int(time.time() - at)) > 2:
            at = record(store, at, min(seconds, left), cards)
        store.publish()


def columns(start, seconds, cards):
    """One host's columns."""
    query = f"SELECT list(COLUMNS(*)) FROM (SELECT * EXCLUDE host REPLACE (epoch(time) AS time) FROM ({QUERY}))"
    rows = connect(threads=1).execute(query, {"start": start, "cards": cards, "rows": cards * 10 * seconds})
    return dict(zip((column[0] for column in rows.description), rows.fetchall()[0], strict=True))
