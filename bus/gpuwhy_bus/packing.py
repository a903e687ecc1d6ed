"""How a spool stores routine events: as what sets each apart from an earlier one of its kind.

A synced commit writes every page that it touches, and the collector makes four a second. Packed like this, a report
of eight cards takes about a tenth of its size.
"""

import sqlite3
import zlib

from gpuwhy_schemas.events import Body
from gpuwhy_schemas.health import MachineReading
from gpuwhy_schemas.lifecycle import Heartbeat
from gpuwhy_schemas.telemetry import Batch, GpuSamples

SCHEMA = "CREATE TABLE IF NOT EXISTS examples (era INTEGER, kind TEXT, event BLOB, PRIMARY KEY (era, kind));"
ERA_EVENTS = 1000
"""The first event of a kind among so many is the example for the others. That is about three busy minutes."""
_EXAMPLE = "SELECT event FROM examples WHERE era = ? AND kind = ?"
_WINDOW_BYTES = 1 << zlib.MAX_WBITS
"""zlib looks no further back."""
_MARK = b"\0"


def pack(database: sqlite3.Connection, sequence: int, body: Body, event: bytes) -> bytes:
    """Call it in the transaction that stores the event."""
    if not isinstance(body, Batch | Heartbeat | MachineReading):
        return event
    era = sequence // ERA_EVENTS
    # A report is best told from one that is as long. An idle card's first makes a poor example for a busy one's.
    kind = f"{body.kind}{len(body.time)}" if isinstance(body, GpuSamples) else body.kind
    if not (example := database.execute(_EXAMPLE, (era, kind)).fetchone()):
        database.execute("DELETE FROM examples WHERE era < (SELECT min(sequence) FROM events) / ?", (ERA_EVENTS,))
        example = (event[:_WINDOW_BYTES],)
        database.execute("INSERT INTO examples VALUES (?, ?, ?)", (era, kind, *example))
    packer = zlib.compressobj(zdict=example[0])
    return _MARK + kind.encode() + _MARK + packer.compress(event) + packer.flush()


def unpack(database: sqlite3.Connection, sequence: int, stored: bytes) -> bytes:
    """What is damaged comes back as it is, to be counted as malformed."""
    try:
        if not stored.startswith(_MARK):
            return stored if stored.startswith(b"{") else zlib.decompress(stored)  # Release 0.1.0 used no example.
        kind, _, packed = stored[1:].partition(_MARK)
        example = database.execute(_EXAMPLE, (sequence // ERA_EVENTS, kind.decode(errors="replace"))).fetchone()
        return zlib.decompressobj(zdict=example[0] if example else b"").decompress(packed)
    except zlib.error:
        return stored
