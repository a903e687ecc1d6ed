"""Fetches what an incident's advice depends on: its logs' banners, the lines before it, and its machine."""

from gpuwhy_correlator.advice.book import Book
from gpuwhy_correlator.advice.situation import Passage, Situation
from gpuwhy_correlator.advice.steps import advise
from gpuwhy_correlator.diagnosis.drafts import CONTEXT_LINES, Episode
from gpuwhy_correlator.storage.database import Database, sql
from gpuwhy_correlator.storage.lines import LINE, LINES
from gpuwhy_schemas.incidents import Incident
from gpuwhy_schemas.logs import LINES_BEFORE, Line

MOST_LOGS = 3
"""A job's own log, its launcher's and the kernel's. Further ranks say the same."""
BANNER_LIFE_S = 7 * 86400


def read_passages(database: Database, crashes: list[list[Episode]]) -> list[list[Passage]]:
    """What each crash's logs say, in one pass over the lines. A crash is its episodes, the leading one first."""
    told = [[each for each in crash if each.draft.root_line][:MOST_LOGS] for crash in crashes]
    if not (episodes := [episode for crash in told for episode in crash]):
        return [[] for _ in crashes]
    rows = database.rows(
        sql("advice_lines").format(line=LINE),
        streams=[each.stream for each in episodes],
        firsts=[_begins(each) - LINES_BEFORE for each in episodes],
        lasts=[_last_line(each) for each in episodes],
        earliest=[(each.draft.time or 0.0) - BANNER_LIFE_S for each in episodes],
    )
    stored = {episodes[place].key: lines for place, lines in rows}
    return [[_passage(each, LINES.validate_json(stored.get(each.key, "[]"))) for each in crash] for crash in told]


def add_advice(database: Database, book: Book, incident: Incident, passages: list[Passage]) -> None:
    advise(book, incident, Situation(book, incident, passages, _recorded(database, incident)))


def _begins(episode: Episode) -> int:
    return episode.first_counted_line or episode.first_line


def _last_line(episode: Episode) -> int:
    """Later lines need not change the episode, so advice that rested on them would depend on when they came."""
    root = episode.draft.root_line
    return max(episode.last_line, root.line + CONTEXT_LINES if root else 0)


def _passage(episode: Episode, lines: list[Line]) -> Passage:
    if episode.kernel or any(line.writer == "kernel" for line in lines):  # A system's log holds other programs' too.
        lines = [line for line in lines if line.writer == episode.writer]
    banners = [line for line in lines if line.means == "banner"]
    begins = _begins(episode)
    return Passage(banners, [line for line in lines if line.number >= begins - LINES_BEFORE], begins)


def _recorded(database: Database, incident: Incident) -> dict[str, str]:
    known: dict[str, str | None] = {"logger_system": database.logger_system}
    if job := incident.job:
        known["runs_in"] = "kubernetes" if job.pod else "slurm" if job.slurm_job else job.container and "container"
    if gpu := incident.gpu:
        drivers = database.rows("SELECT driver_version FROM gpus WHERE gpu_uuid = $id", id=gpu.uuid) if gpu.uuid else []
        known |= {"card": gpu.name, "driver": drivers[0][0] if drivers else None, "vendor": gpu.uuid and "nvidia"}
    return {name: value for name, value in known.items() if value}
