"""When a large job ends, thousands of logs tell the same. A few are judged, and the rest only speak for their ranks."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from gpuwhy.inputs.families import EXAMPLES
from gpuwhy_correlator.diagnosis.drafts import Stream, is_victim, slurm_job_in
from gpuwhy_correlator.diagnosis.episodes import read_episodes
from gpuwhy_correlator.diagnosis.tracebacks import rank_of
from gpuwhy_correlator.incidents.links import SAME_CRASH_S
from gpuwhy_schemas.logs import Excerpt
from gpuwhy_tailer.outlines import Outline
from gpuwhy_tailer.parsing.lines import Origin
from gpuwhy_tailer.saved import SavedLog

TELLING_FIELDS = ("slurm_job", "pci", "code", "timeout_ms")
"""Of the numbers in a signal, those that would make it another failure, or another job's."""


class Log(NamedTuple):
    name: str
    saved: SavedLog
    origin: Origin


Outlined = tuple[Log, Outline]


def alike_logs(family: list[Log]) -> dict[str, Excerpt]:
    """By name, the logs that others can answer for, each with what it says of its own ranks."""
    outlines = [log.saved.outline(log.origin) for log in family[:EXAMPLES]]
    if not any(outlines):
        return {}
    outlines += (log.saved.outline(log.origin) for log in family[EXAMPLES:])
    alike = defaultdict(list)
    for log, outline in zip(family, outlines, strict=True):
        if outline:
            alike[_likeness(log, outline)].append((log, outline))
    found = {}
    for together in (together for own in alike.values() for together in _by_time(own)):
        # The first ones tell the story, and the last says how long it took.
        (example, _), others = together[0], together[EXAMPLES:-1]
        for log, outline in others if others and _are_one_crash(together) else ():
            first, *later = outline.signals
            lines = [first, *(line for line in later if line.fields)]
            found[log.name] = Excerpt(source=log.name, stream=log.name, lines=lines, like=example.name)
    return found


def _likeness(log: Log, outline: Outline) -> Hashable:
    meanings = (
        str((line.host, line.signal and line.signal.signature, *map(line.fields.get, TELLING_FIELDS)))
        for line in outline.signals
    )
    return outline.wording, outline.time is None, slurm_job_in(log.name), *sorted(meanings)


def _by_time(logs: list[Outlined]) -> Iterator[list[Outlined]]:
    together: list[Outlined] = []
    for log, outline in sorted(logs, key=lambda each: each[1].time or 0):
        if together and (outline.time or 0) - (together[0][1].time or 0) > SAME_CRASH_S:
            yield together
            together = []
        together.append((log, outline))
    yield together


def _are_one_crash(logs: list[Outlined]) -> bool:
    """Whether they all only waited for somebody, or each is another rank's. Or else each would add to a count."""
    (name, saved, origin), _ = logs[0]
    lines = [line for block in saved.excerpts(name, origin) for excerpt in block for line in excerpt.lines]
    episodes = read_episodes(Stream(id=name, source=name, host=None, at_end=True), lines).episodes
    if len(episodes) != 1 or not episodes[0].lost:
        return False
    draft = episodes[0].draft
    if is_victim(draft.cause, episodes[0].weight):
        return True
    ranks = [{rank_of(line) for line in outline.signals} for _, outline in logs]
    one_each = all(len(own) == 1 for own in ranks) and len(set().union(*ranks) - {None}) == len(logs)
    return one_each and [(culprit.rank, culprit.pid) for culprit in draft.culprits] == [(*ranks[0], None)]
