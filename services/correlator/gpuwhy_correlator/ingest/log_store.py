"""Stores log lines, and reads again the stretch of each stream that new lines may change the meaning of."""

from bisect import bisect_right
from collections import defaultdict
from typing import Any

from gpuwhy_correlator.diagnosis.deciding import context_end, is_signal
from gpuwhy_correlator.diagnosis.drafts import Episode, Stream
from gpuwhy_correlator.diagnosis.endings import ending_episode, ending_key, signal_name
from gpuwhy_correlator.diagnosis.episodes import read_episodes
from gpuwhy_correlator.diagnosis.job_log import AFTERMATH_LINES, LONGEST_WAIT_S
from gpuwhy_correlator.diagnosis.progress import is_progress
from gpuwhy_correlator.diagnosis.tracebacks import rank_of
from gpuwhy_correlator.incidents.job_store import ARRIVAL_S, REPORT_S, JobStore, Part
from gpuwhy_correlator.storage.database import Database, sql
from gpuwhy_correlator.storage.lines import LINE, LINES
from gpuwhy_schemas.logs import LINES_BEFORE, Excerpt, Line

READ_TOGETHER = 500
"""Streams whose lines are in memory at once."""
_PAST_EVERY_LINE = 2**62

Changes = dict[str, Episode | None]
"""The episodes that are new or changed, by key. None withdraws one."""


class LogStore:
    def __init__(self, database: Database, jobs: JobStore) -> None:
        self._database, self._jobs = database, jobs
        stored = (Stream.model_validate_json(detail) for (detail,) in database.rows("SELECT detail FROM state.streams"))
        self._streams = {stream.id: stream for stream in stored}
        """Those that have had a signal, or have ended."""
        self._rows: list[dict[str, Any]] = []
        self._repeats: list[dict[str, Any]] = []
        self._alike: list[dict[str, Any]] = []
        self._unread: set[str] = set()

    @property
    def pending(self) -> int:
        return len(self._rows)

    @property
    def has_news(self) -> bool:
        return bool(self._unread or self._repeats)

    def take(self, excerpt: Excerpt, host: str | None, time: float | None) -> None:
        """`time` is for lines that have none."""
        if excerpt.like:
            rank = rank_of(excerpt.lines[0]) if excerpt.lines else None
            lines = LINES.dump_json(excerpt.lines, exclude_defaults=True).decode()
            self._alike.append({"stream": excerpt.like, "source": excerpt.source, "rank": rank, "lines": lines})
            return
        name = f"{host}/{excerpt.stream}" if host else excerpt.stream
        for line in excerpt.lines:
            line.time = line.time or time
            self._rows.append(
                vars(line)
                | {"host": host or line.host, "source": excerpt.source, "stream": name, "line": line.number}
                | {"signal": line.signal and line.signal.model_dump_json(exclude_defaults=True)}
            )
            if line.repeats is not None and line.signal and "part" not in line.signal.fields:
                what = {"signature": line.signal.signature, "pci": line.signal.fields.get("pci")}
                self._repeats.append(
                    {"stream": name, "line": line.repeats, "count": line.count, "time": line.time} | what
                )

        signals = any(map(is_signal, excerpt.lines))
        stream = self._streams.get(name)
        first = min((line.number for line in excerpt.lines), default=excerpt.end_line or 0)
        if not (signals or excerpt.at_end or (stream and first and (stream.at_end or first <= stream.watched_through))):
            return
        stream = self._streams[name] = stream or Stream(id=name, source=excerpt.source, host=host)
        times = [line.time for line in excerpt.lines if line.time] or [excerpt.end_time or time or 0]
        is_settled = not stream.watched_through or (
            first > stream.watched_through + AFTERMATH_LINES and not stream.at_end
        )
        if is_settled and name not in self._unread:
            stream.open_from, stream.open_time = max(stream.open_from, first - LINES_BEFORE), None
        stream.open_time = min([stream.open_time or times[0], *times])
        stream.watched_through = max(1, context_end(excerpt.lines, stream.watched_through))
        stream.ambient, stream.at_end, stream.job = excerpt.ambient, excerpt.at_end, excerpt.job or stream.job
        if excerpt.historic:
            stream.historic_through = max([stream.historic_through, *(line.number for line in excerpt.lines)])
        self._unread.add(name)

    def store(self, jobs: list[Part]) -> Changes:
        """`jobs` are those that have changed."""
        self._database.insert("recent.log_lines", self._rows)
        self._database.insert("state.repeats", self._repeats)
        self._database.insert("state.alike_logs", self._alike)
        logs = {(part.host, source) for part in jobs for source in part.status.logs}
        self._unread |= (
            {name for name, each in self._streams.items() if (each.host, each.source) in logs} if logs else set()
        )
        streams = [self._streams[name] for name in sorted(self._unread)]
        repeated = sorted({row["stream"] for row in self._repeats} & self._streams.keys() - self._unread)
        self._rows, self._repeats, self._alike, self._unread = [], [], [], set()
        changes = self._read(streams[:READ_TOGETHER], repeated) if streams or repeated else {}
        for at in range(READ_TOGETHER, len(streams), READ_TOGETHER):
            changes |= self._read(streams[at : at + READ_TOGETHER], [])

        ended = {part.status.job.id: part for part in jobs if part.status.end}
        for stream in (stream for stream in streams if stream.at_end):
            ended |= {part.status.job.id: part for part in self._jobs.just_ended(stream)}
        return changes | {ending_key(part.status): self._ending(part) for part in ended.values()}

    def forget(self, before: float) -> None:
        """The streams that have said nothing of note since then."""
        old = [name for name, stream in self._streams.items() if (stream.last_time or before) < before]
        for table in ("streams", "repeats", "alike_logs") if old else ():
            self._database.rows(f"DELETE FROM state.{table} WHERE list_contains($old, stream)", old=old)
        for name in old:
            del self._streams[name]

    def _read(self, streams: list[Stream], repeated: list[str]) -> Changes:
        names = [stream.id for stream in streams]
        # Saved logs have no host, and may have no times.
        earliest = min(((each.open_time or 0) * bool(each.host) for each in streams), default=0) - LONGEST_WAIT_S
        firsts = [stream.open_from - LINES_BEFORE for stream in streams]
        lines = dict(
            self._database.rows(sql("stream_lines").format(line=LINE), streams=names, firsts=firsts, earliest=earliest)
        )
        known: defaultdict[str, dict[str, Episode]] = defaultdict(dict)
        rows = self._database.rows(
            sql("open_episodes"),
            streams=names + repeated,
            firsts=[stream.open_from for stream in streams] + [_PAST_EVERY_LINE] * len(repeated),
        )
        for name, detail in rows:
            episode = Episode.model_validate_json(detail)
            known[name][episode.key] = episode.model_copy(update={"owner": None})

        found: dict[str, Episode] = {
            key: each.model_copy(deep=True) for own in known.values() for key, each in own.items()
        }
        for stream in streams:
            stored = LINES.validate_json(lines.get(stream.id, "[]"))
            takeovers = [] if stream.job and stream.job.id else self._jobs.takeovers(stream.host, stream.source)
            reading = read_episodes(stream, _without_doubtful_steps(stored, takeovers), takeovers)
            for key in (key for key, each in known[stream.id].items() if each.first_line >= stream.open_from):
                del found[key]
            found |= {episode.key: episode for episode in reading.episodes}
            stream.open_from, stream.routine = reading.open_from, reading.routine
            stream.last_time = max((line.time for line in stored if line.time), default=stream.last_time)
            open_times = (line.time for line in stored if line.time and line.number >= stream.open_from)
            stream.open_time = min(open_times, default=stream.last_time)
        self._database.replace(
            "state.streams", "stream", [{"stream": s.id, "detail": s.model_dump_json()} for s in streams]
        )
        self._add_repeats(list(found.values()))
        before = {key: episode for own in known.values() for key, episode in own.items()}
        return dict.fromkeys(before.keys() - found.keys()) | {
            key: each for key, each in found.items() if before.get(key) != each
        }

    def _add_repeats(self, episodes: list[Episode]) -> None:
        counted = [episode for episode in episodes if episode.counted]
        repeats = defaultdict(list)
        for stream, signature, *rest in self._database.rows(sql("repeats")) if counted else ():
            repeats[stream, signature].append(rest)
        for episode in counted:
            draft, episode.left_out = episode.draft, 0
            for line, pci, count, time in repeats[episode.stream, episode.counted]:
                if episode.first_counted_line <= line <= episode.last_line and pci in (None, draft.facts.get("pci")):
                    episode.left_out += count
                    draft.last_time = max(filter(None, (draft.last_time, time)), default=None)

    def _ending(self, part: Part) -> Episode | None:
        status = part.status
        if status.exit_code == 0:
            return None
        later = sorted(
            time
            for source in status.logs
            for time in self._jobs.takeovers(part.host, source)
            if time > part.start + ARRIVAL_S
        )
        end = min([part.end + REPORT_S, *later])
        # A signal explains itself, so only a plain exit code is worth a search of the lines and the history.
        exited = status.exit_code and not signal_name(status.exit_code)
        logs = []
        for name, source, stored in self._last_lines(part.host, status.logs, part.start, end):
            stream = self._streams.get(name) or Stream(id=name, source=source, host=part.host)
            if not (stream.job and stream.job.id) or stream.job.id == status.job.id:
                lines = _without_doubtful_steps(LINES.validate_json(stored), later if exited else [])
                logs.append((stream.model_copy(update={"at_end": stream.at_end or bool(later)}), lines))
        return ending_episode(status, part.host, logs, self._good_run(part) if logs and exited else ())

    def _last_lines(self, host: str | None, sources: list[str], start: float, end: float) -> list[tuple[Any, ...]]:
        query = sql("job_lines").format(line=LINE)
        return self._database.rows(query, host=host, sources=sources, start=start, end=end, most=LINES_BEFORE)

    def _good_run(self, part: Part) -> list[Line]:
        """The last lines of the newest earlier run of the same command that succeeded."""
        job = part.status.job
        good = self._database.rows(
            sql("good_run"), host=part.host, command=job.command, user=job.user, start=part.start
        )
        return [
            line
            for sources, start, end in good
            for *_, lines in self._last_lines(part.host, sources, start, end + ARRIVAL_S)
            for line in LINES.validate_json(lines)
        ]


def _without_doubtful_steps(lines: list[Line], takeovers: list[float]) -> list[Line]:
    """Steps that arrive after a job's last signal and just before a takeover may be the next job's."""
    kept, signalled = [], set()
    for line in reversed(lines):
        time = line.time or 0
        run = bisect_right(takeovers, time)
        if is_signal(line):
            signalled.add(run)
        in_doubt = run < len(takeovers) and run not in signalled and takeovers[run] - time <= ARRIVAL_S
        if not (in_doubt and is_progress(line.text)):
            kept.append(line)
    return kept[::-1]
