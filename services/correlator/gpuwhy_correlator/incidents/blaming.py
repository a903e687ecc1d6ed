"""Names the ranks at fault in a failure, from all its ranks' lines and from their dumps."""

import re

from pydantic import TypeAdapter

from gpuwhy_correlator.diagnosis import rank_lines
from gpuwhy_correlator.diagnosis.collectives import Blame, blame, ranks_named
from gpuwhy_correlator.diagnosis.drafts import Episode, is_victim
from gpuwhy_correlator.diagnosis.ranking import Weight
from gpuwhy_correlator.diagnosis.saved_stacks import blame_stacks
from gpuwhy_correlator.diagnosis.wording import sentence
from gpuwhy_correlator.incidents.dump_store import has_dumps, stored_dumps, stored_stacks
from gpuwhy_correlator.incidents.job_store import Part
from gpuwhy_correlator.storage.database import Database, sql
from gpuwhy_correlator.storage.lines import LINE, LINES
from gpuwhy_schemas.collectives import RankDump
from gpuwhy_schemas.incidents import Culprit, Evidence, Incident
from gpuwhy_schemas.logs import LINES_AFTER, Line
from gpuwhy_schemas.model import Model

ONE_HANG_S = 120
"""The ranks of one hang time out and write their dumps within this time of each other."""
LONGEST_WAIT_S = 3600

_OF_RANKS = re.compile(r"(?i)rank|ChildFailedError")
_CULPRITS = TypeAdapter(list[Culprit], config=Model.model_config)


def other_culprits(database: Database, incident: Incident, leader: Episode) -> list[Culprit]:
    """In saved logs, nothing but their ranks shows that several logs are one job's."""
    rows = database.rows(
        sql("other_culprits"), incident=incident.id, stream=leader.stream, signature=incident.signature
    )
    return [each for (listed,) in rows for each in _CULPRITS.validate_json(listed) if each.rank is not None]


def name_ranks(database: Database, incident: Incident, leader: Episode, crash: str, parts: list[Part]) -> None:
    """`parts` are those of the job that it happened in, if that is recorded."""
    if worker := incident.facts.get("loader_worker"):
        text = f"The process that died, pid {worker}, was a DataLoader worker."
        incident.evidence.append(Evidence(kind="context", text=text))
    waited = is_victim(incident.cause, leader.weight) or incident.cause == "job_hang"
    disagreed = "disagrees" in incident.facts
    is_named = any(culprit.rank is not None for culprit in incident.culprits)
    if not (incident.severity == "failure" or waited) or leader.kernel or (is_named and not disagreed):
        return
    is_vague = incident.cause == "killed" or leader.weight < Weight.CRASH
    jobs = [part.status.job.id for part in parts] or [None]
    has_ranks = any(_OF_RANKS.search(line.text) for line in incident.story)
    if not (waited or has_ranks or disagreed or (is_vague and has_dumps(database))):
        return  # Most failures end here, and cost no query.
    logs = _logs(database, incident, crash, parts)
    lines = [line for log in logs for line in log]
    summary = [each for log in logs for each in rank_lines.launcher_summary(log)]
    if not (waited or disagreed) and _take_launchers_word(incident, summary):
        return
    if not (waited or disagreed or is_vague):
        return
    recorded = [rank.rank for part in parts for rank in part.status.ranks if rank.rank is not None]
    world = rank_lines.world_size(lines)
    highest = max([*recorded, *(rank for rank, *_ in summary)], default=-1)
    dumps = [
        dump
        for dump in stored_dumps(database, jobs)
        # Jobs of one user share the dumps' default names, so a job may have picked up another's.
        if not (dump.job and dump.written and incident.time) or abs(dump.written - incident.time) <= ONE_HANG_S
    ]
    found = _judge(lines, dumps, max(world or 0, highest + 1), complete=len(logs) == 1 and not dumps)
    if stacks := stored_stacks(database) if not parts else []:
        found = _with_stacks(found, blame_stacks(stacks))
    # A hang that was watched has been told already, unless the dumps know more.
    if found and (found.culprits or not (parts and incident.cause == "job_hang")):
        _apply(incident, found, leads=waited or disagreed)
        incident.time = incident.time or min(filter(None, (dump.waiting_since for dump in dumps)), default=None)


def _logs(database: Database, incident: Incident, crash: str, parts: list[Part]) -> list[list[Line]]:
    earliest = min((part.start for part in parts), default=(incident.time or 0) - LONGEST_WAIT_S)
    rows = database.rows(
        sql("rank_lines").format(line=LINE),
        incident=incident.id,
        crash=crash,
        slurm_job=incident.job and incident.job.slurm_job,
        time=incident.time,
        within=ONE_HANG_S,
        after=LINES_AFTER,
        earliest=earliest if incident.host and not incident.historic else 0,
    )
    return [LINES.validate_json(lines) for _, lines in rows]


def _take_launchers_word(incident: Incident, summary: list[tuple[int, int, bool]]) -> bool:
    """The first failure that it lists may be a victim's, so it counts only for a known pid or a lone failure."""
    ranks = {pid: rank for rank, pid, _ in summary}
    failed = {(rank, pid) for rank, pid, by_itself in summary if by_itself}
    for culprit in incident.culprits:
        culprit.rank = ranks.get(culprit.pid or 0)
    if len(failed) == 1 and not any(culprit.pid for culprit in incident.culprits):
        ((rank, pid),) = failed
        frame = next((culprit.frame for culprit in incident.culprits), None)
        incident.culprits = [Culprit(rank=rank, pid=pid, frame=frame)]
    return any(culprit.rank is not None for culprit in incident.culprits)


def _judge(lines: list[Line], dumps: list[RankDump], world: int, *, complete: bool) -> Blame | None:
    logged = rank_lines.standings(lines)
    from_dumps = blame(_with_the_undumped(dumps, logged), world) if dumps else None
    if from_dumps and from_dumps.culprits:
        return from_dumps
    if named := rank_lines.named_ranks(lines):
        advice = "Every rank must make the same calls in the same order. Find what kept that rank, or made it skip one."
        return Blame(sentence(f"{ranks_named(named)} held up a collective"), dict.fromkeys(named), advice=[advice])
    return from_dumps or blame(logged, world, complete=complete)


def _with_the_undumped(dumps: list[RankDump], logged: list[RankDump]) -> list[RankDump]:
    dumped = {dump.rank for dump in dumps}
    others = [standing.model_copy(deep=True) for standing in logged if standing.rank not in dumped]
    for call in (call for standing in others for state in standing.groups for call in state.calls):
        call.operation = None  # Lines and dumps spell them differently.
    return [*dumps, *others]


def _with_stacks(found: Blame | None, seen: Blame) -> Blame:
    """Lines and dumps know that the job hung. Stacks know where."""
    if not found or (seen.processes and not found.culprits):
        return seen
    frames = {each.rank: each.frame for each in seen.processes}
    found.culprits = {rank: frame or frames.get(rank) for rank, frame in found.culprits.items()}
    found.supports += seen.supports
    return found


def _apply(incident: Incident, found: Blame, *, leads: bool) -> None:
    """If something else ended the job, such as its time limit, that stays the title."""
    if not (leads or found.culprits or found.processes):
        return
    incident.culprits = [Culprit(rank=rank, frame=frame) for rank, frame in sorted(found.culprits.items())]
    incident.culprits += found.processes
    incident.evidence[:0] = [Evidence(kind="supports", text=text) for text in found.supports]
    incident.evidence += [Evidence(kind="unseen", text=text) for text in found.unseen]
    if leads and found.title and incident.cause != "network":
        incident.title, incident.advice = found.title, found.advice
    else:
        incident.advice = [*found.advice, *incident.advice] if found.culprits else [*incident.advice, *found.advice]
    if found.culprits and not found.unseen and incident.confidence == "possible":
        incident.confidence = "likely"
