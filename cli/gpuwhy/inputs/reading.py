"""Tells telemetry from logs, and reads both."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

from gpuwhy import Refusal
from gpuwhy.inputs.alike_logs import Log, alike_logs
from gpuwhy.inputs.date_order import day_first
from gpuwhy.inputs.dumps import publish_dumps
from gpuwhy.inputs.event_logs import as_text_log
from gpuwhy.inputs.families import EXAMPLES, MANY_LOGS, answers, families
from gpuwhy.inputs.files import Input
from gpuwhy.inputs.long_files import LONG_FILE_BYTES, bound_memory, showing_progress
from gpuwhy.inputs.stacks import publish_stacks
from gpuwhy.inputs.zones import align, first_stamps, stated_zone
from gpuwhy_bus.spool import Spool
from gpuwhy_collector import saved
from gpuwhy_correlator.storage.database import Database
from gpuwhy_schemas.logs import Excerpt, Line
from gpuwhy_tailer.parsing.lines import Origin
from gpuwhy_tailer.parsing.stamps import seconds, zone_of
from gpuwhy_tailer.saved import BLOCK_BYTES, SavedLog
from gpuwhy_tailer.signatures.catalogue import Catalogue
from gpuwhy_tailer.windows.saved import is_event_log


@dataclass
class Read:
    inputs: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    telemetry_bytes: int = 0
    logs: list[tuple[str, SavedLog]] = field(default_factory=list)
    """By name, those that hold nothing but a log."""


def read_inputs(
    inputs: list[Input],
    database: Database,
    spool: Spool,
    signatures: Sequence[Path],
    columns: list[str] | None,
    zone: tzinfo | None,
    folder: Path,
) -> Read:
    """Telemetry goes into the database, and the logs' excerpts into the spool. `folder` is for temporary files."""
    result, everything = Read(), inputs
    read = publish_dumps(inputs, spool, result.notes)
    inputs = [each for each in inputs if each.name not in read]
    read |= publish_stacks(inputs, spool, result.notes)
    orders = day_first([each for each in inputs if each.name not in read], result.notes)
    inputs = _with_events_as_text(inputs, folder, zone, orders, result.notes)
    telemetry = _recognise([each for each in inputs if each.name not in read], columns)
    result.telemetry_bytes = sum(each.path.stat().st_size for each in inputs if each.name in telemetry)
    if result.telemetry_bytes >= LONG_FILE_BYTES:
        bound_memory(database, folder)
    logs = families([each for each in inputs if each.name not in telemetry])
    stamps = [stamp for family in logs for each in family[:EXAMPLES] for stamp in first_stamps(each)]
    # Files from one machine share its zone and its year, so one that states them speaks for the rest.
    zones = list(filter(None, map(zone_of, stamps)))
    zone = zone or stated_zone(stamps)
    for each in inputs:
        if format := telemetry.get(each.name):
            progress = showing_progress(database, f"Reading {Path(each.name).name}", each.path.stat().st_size)
            with _refusing(f"{each.name}: "), progress:
                count = saved.load(
                    database.connection,
                    each.path,
                    format,
                    name=each.name,
                    columns=columns,
                    zone=zone,
                    day_first=orders.get(each.name),
                )
            read[each.name] = {"format": format, "records": count}
    if telemetry:
        database.include_samples(saved.finish(database.connection))
        database.logger_system = "windows" if set(telemetry.values()) & set(saved.WINDOWS_FORMATS) else None
    ((first_sample, last_sample),) = database.rows("SELECT epoch(min(time)), epoch(max(time)) FROM gpu_samples")
    dated = (seconds(stamp, 0, zone) for stamp in stamps if stamp.groupdict().get("year") or zone_of(stamp))
    near = last_sample or next(dated, None)

    with _refusing():
        catalogue = Catalogue(signatures)
    texts = {
        each.name: Log(
            each.name,
            SavedLog(each.path, each.head, catalogue),
            Origin(own_stamps=True, near=near or each.modified, zone=zone, day_first=orders.get(each.name, False)),
        )
        for each in inputs
        # nvidia-smi's rows share a file with its own errors, and often with a job's output.
        if each.name not in telemetry or telemetry[each.name].startswith("nvidia-smi")
    }
    of_many_ranks = [[texts[each.name] for each in family] for family in logs if len(family) > MANY_LOGS]
    alike = {name: excerpt for family in of_many_ranks for name, excerpt in alike_logs(family).items()}
    spool.publish(list(alike.values()))
    failure, brief = None, {log.name for family in of_many_ranks for log in family}
    for each in (each for each in inputs if each.name in texts):
        name, log, origin = texts[each.name]
        if name not in alike:
            failure = _publish(_with_progress(log.excerpts(name, origin, brief=name in brief), each), spool) or failure
        if name not in telemetry:
            result.logs.append((name, log))
        read.setdefault(name, {"format": each.format or log.format, "records": log.lines})
    if last_sample and failure and UTC in zones and not zone:
        result.notes += align(database, failure, first_sample, last_sample)
    result.inputs = [{"path": each.name, **read[each.name]} for each in everything]
    return result


@contextmanager
def _refusing(prefix: str = "") -> Iterator[None]:
    """The services say with a ValueError what is wrong with a user's file."""
    try:
        yield
    except ValueError as problem:
        raise Refusal(f"{prefix}{problem}") from problem


def _recognise(inputs: list[Input], columns: list[str] | None) -> dict[str, str]:
    """The format of each input that is telemetry, by name. The others are logs."""

    def format_of(file: Input) -> str | None:
        with _refusing(f"{file.name}: "):
            return saved.recognise(file.head.decode(errors="replace"), columns)

    return {file.name: format for file, format in answers(inputs, format_of)}


def _with_events_as_text(
    inputs: list[Input], folder: Path, zone: tzinfo | None, orders: dict[str, bool], notes: list[str]
) -> list[Input]:
    if not (events := {each.name for each, _ in answers(inputs, lambda each: is_event_log(each.head))}):
        return inputs
    zone = zone or stated_zone(stamp for each in inputs if each.name not in events for stamp in first_stamps(each))
    return [
        as_text_log(each, folder, zone, orders.get(each.name, False), notes) if each.name in events else each
        for each in inputs
    ]


def _with_progress(blocks: Iterable[list[Excerpt]], log: Input) -> Iterable[list[Excerpt]]:
    if (size := log.path.stat().st_size) < LONG_FILE_BYTES or not sys.stderr.isatty():
        return blocks
    return track(blocks, "Reading", size // BLOCK_BYTES, console=Console(stderr=True), transient=True)


def _publish(blocks: Iterable[list[Excerpt]], spool: Spool) -> Line | None:
    """Returns the last fatal line that has a time."""
    failure = None
    for excerpts in filter(None, blocks):
        spool.publish(excerpts)
        for line in (line for excerpt in excerpts for line in excerpt.lines):
            if line.time and line.signal and line.signal.fatal:
                failure = line
    return failure
