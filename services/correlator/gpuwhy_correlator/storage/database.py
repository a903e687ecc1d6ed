"""The correlator's tables, in any DuckDB connection: the recorder's private file, or memory for `explain`."""

import copy
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, get_args

import duckdb
import orjson

from gpuwhy_schemas.events import Body
from gpuwhy_schemas.telemetry import Batch

BATCHES: dict[str, type[Batch]] = {
    body.model_fields["kind"].default: body for body in get_args(Body) if issubclass(body, Batch)
}
HISTORY = [*BATCHES, "log_lines", "job_history", "stack_samples", "gpu_minutes"]
"""Tables that only grow: rows land in `recent.NAME`, and the view `NAME` adds the sealed ones."""

STORAGE_TROUBLE = (OSError, MemoryError, duckdb.OperationalError, duckdb.FatalException, duckdb.InternalError)
"""No event is to blame for these. The recorder opens its store anew."""
INTERRUPT_S = 0.05

_TYPES: dict[Any, str] = {float: "DOUBLE", int: "BIGINT", bool: "BOOLEAN", str: "VARCHAR"}
_TIME = "TIMESTAMP WITH TIME ZONE"
INSERTED_ROWS = 2000
"""At a time, since parsing their JSON takes ten times its size in memory."""


@cache
def sql(name: str) -> str:
    return (Path(__file__).parent.parent / "sql" / f"{name}.sql").read_text(encoding="utf-8")


def _columns(batch: type[Batch]) -> Iterator[str]:
    for name, field in batch.model_fields.items():
        kind = field.annotation
        while arguments := get_args(kind):
            kind = arguments[0]
        if name == "time":
            yield f"time {_TIME}, host VARCHAR"
        elif name != "kind":
            yield f'"{name}" {_TIME if name == "until" else _TYPES[kind]}'


def literal(text: object) -> str:
    """A quoted string, for the statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def connect(**options: Any) -> duckdb.DuckDBPyConnection:
    """A fresh in-memory DuckDB that downloads nothing, and writes no spill files into the current folder."""
    return duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": "", **options})


class Database:
    """Times go in and come out as Unix seconds: write `to_timestamp($t)` and `epoch(time)`."""

    def __init__(self, connection: duckdb.DuckDBPyConnection | None = None) -> None:
        self.connection = connection or connect()
        self.logger_system: str | None = None
        """The system that its saved samples were logged on, if their format shows it."""
        self._inserts: dict[str, str] = {}
        self._querying = threading.Lock()
        self._only_thread: threading.Thread | None = None
        script = ["CREATE SCHEMA IF NOT EXISTS recent; CREATE SCHEMA IF NOT EXISTS state;", sql("tables")]
        script += [f"CREATE TABLE IF NOT EXISTS recent.{n} ({', '.join(_columns(b))});" for n, b in BATCHES.items()]
        script += [f"CREATE OR REPLACE VIEW {name} AS FROM recent.{name};" for name in HISTORY]
        self.connection.execute("\n".join([*script, sql("views")]))

    def rows(self, query: str, **parameters: Any) -> list[tuple[Any, ...]]:
        with self._querying:
            if self._only_thread not in (None, threading.current_thread()):
                raise duckdb.InterruptException("another thread has taken the connection back")
            return self.connection.execute(query, parameters).fetchall()

    def take_back(self) -> None:
        """End another thread's query, and refuse any more. DuckDB forgets an interrupt that comes between two."""
        self._only_thread = threading.current_thread()
        self.connection.interrupt()
        while not self._querying.acquire(timeout=INTERRUPT_S):
            self.connection.interrupt()
        self._querying.release()

    def for_another_thread(self) -> "Database":
        """The same tables, through a connection that sees only what is committed. Close that when done."""
        ((name,),) = self.rows("SELECT current_database()")
        other = copy.copy(self)
        other.connection, other._querying = self.connection.cursor().execute(f"USE {name}"), threading.Lock()
        return other

    def include_samples(self, table: str) -> None:
        """Have `gpu_samples` also show a table that has only some of its columns."""
        self.rows(f"CREATE OR REPLACE VIEW gpu_samples AS FROM recent.gpu_samples UNION ALL BY NAME FROM {table}")

    def append(self, table: str, columns: Mapping[str, Sequence[Any]]) -> None:
        """Insert columns; those left out are null. DuckDB parses one JSON text far faster than it binds lists."""
        if table not in self._inserts:
            types = {name: kind for name, kind, *_ in self.rows(f"DESCRIBE {table}")}
            shape = orjson.dumps({name: ["DOUBLE" if kind == _TIME else kind] for name, kind in types.items()})
            values = (f'{"to_timestamp" if kind == _TIME else ""}(unnest(c."{name}"))' for name, kind in types.items())
            # Given the parameter itself, `from_json` would be run by the planner, which takes five times as long.
            parsed = f"SELECT from_json(text, '{shape.decode()}') AS c FROM (SELECT $c AS text)"
            self._inserts[table] = f"INSERT INTO {table} SELECT {', '.join(values)} FROM ({parsed})"
        self.rows(self._inserts[table], c=orjson.dumps(columns).decode())

    def insert(self, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
        for at in range(0, len(rows), INSERTED_ROWS):
            self.append(table, {name: [row[name] for row in rows[at : at + INSERTED_ROWS]] for name in rows[0]})

    def note_gap(
        self, source: str, reason: str, start: float | None, until: float | None, records: int | None = None
    ) -> None:
        self.insert(
            "recent.gaps", [{"time": start, "until": until, "source": source, "reason": reason, "records": records}]
        )

    def replace(self, table: str, key: str, rows: Sequence[Mapping[str, Any]]) -> None:
        self.rows(f"DELETE FROM {table} WHERE list_contains($keys, {key})", keys=[row[key] for row in rows])
        self.insert(table, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.connection.begin()
        try:
            yield
        except BaseException:
            self.connection.rollback()
            raise
        self.connection.commit()
