"""Makes one draft incident of the episodes that belong together."""

from gpuwhy_correlator.diagnosis.drafts import Episode, is_victim
from gpuwhy_correlator.diagnosis.endings import crashed
from gpuwhy_schemas.causes import MACHINE_CAUSES, PROCESS_CAUSES
from gpuwhy_schemas.incidents import Culprit, Evidence, Incident
from gpuwhy_schemas.jobs import Job, Rank

STORY_LINES = 12


def precedence(episode: Episode) -> tuple[object, ...]:
    """The greatest leads an incident."""
    draft = episode.draft
    # Of equals, the kernel knows more about the machine, and the job more about its own bugs.
    right_witness = episode.kernel == (draft.cause in (*MACHINE_CAUSES, "host_out_of_memory"))
    # Of two signs of life before a sudden stop, the later is nearer to it.
    order = (draft.time or 0) * (1 if episode.next_boot else -1), -episode.first_line
    lost = episode.lost and not episode.incidental
    # NVML reports the kernel's Xids again, with less detail.
    detail = episode.kernel, episode.source != "nvml"
    return lost, episode.weight, not episode.went_on, right_witness, *detail, *order, episode.key


def _first_of_the_worst(crash: list[Episode]) -> tuple[object, ...]:
    """Which of the repeats are stored depends on limits, but the first always is."""
    leader = crash[0]
    return (
        leader.lost and not leader.incidental,
        leader.weight,
        -(leader.draft.time or 0),
        -leader.first_line,
        leader.key,
    )


def combine(crashes: list[list[Episode]]) -> tuple[Episode, Incident]:
    """The leading episode, and its draft with what the other witnesses of its crash add."""
    ordered = sorted((sorted(crash, key=precedence, reverse=True) for crash in crashes), key=_first_of_the_worst)
    *repeats, witnesses = ordered
    leader = witnesses[0]
    if leader.ending:  # It tells the same as a line about it, but has no words to show.
        said = (each for each in witnesses if each.lost and not each.ending and each.draft.cause == leader.draft.cause)
        leader = next(said, leader)
    incident = leader.draft.model_copy(deep=True)
    for episode in (each for each in witnesses if each is not leader):
        _add_witness(incident, episode)
    if any(_is_linked_by_time(leader, each) for each in witnesses):
        text = "Nothing shows that all these logs are one job's. That the others followed from this is only possible."
        incident.evidence.append(Evidence(kind="unseen", text=text))

    told = {(leader.source, incident.signature)}
    for episode in (*witnesses, *(each for crash in reversed(repeats) for each in crash)):
        if (episode.source, episode.draft.signature) not in told:
            told.add((episode.source, episode.draft.signature))
            incident.story += episode.draft.story
        if episode.draft.host and incident.host and episode.draft.host != incident.host:
            incident.victims = sorted({*incident.victims, episode.draft.host})
        incident.historic &= episode.draft.historic
    incident.story = incident.story[:STORY_LINES]
    if all(line.time for line in incident.story):
        incident.story.sort(key=lambda line: line.time or 0)
    return leader, incident


def _add_witness(incident: Incident, episode: Episode) -> None:
    draft = episode.draft
    if draft.host == incident.host or not (draft.host and incident.host):
        incident.facts = draft.facts | incident.facts
        incident.job = incident.job.completed_by(draft.job) if incident.job else draft.job
        incident.host, incident.time = incident.host or draft.host, incident.time or draft.time
    elif draft.job and draft.job.slurm_job:
        incident.job = (incident.job or Job()).completed_by(Job(slurm_job=draft.job.slurm_job))
    named = any(culprit.rank is not None or culprit.pid for culprit in incident.culprits)
    if draft.signature == incident.signature or not (named or is_victim(draft.cause, episode.weight)):
        incident.culprits += draft.culprits
    if episode.ending:
        incident.evidence += [
            Evidence(kind="context", text=each.text) for each in draft.evidence[-1:] if each.kind == "supports"
        ]


def _is_linked_by_time(leader: Episode, other: Episode) -> bool:
    if not other.draft.root_line and not other.draft.time:
        return False  # Saved dumps, which are judged together with the lines.
    same_job = leader.owner and other.owner and leader.owner.id == other.owner.id
    same_machine = (leader.kernel or other.kernel) and leader.draft.host in (other.draft.host, None)
    slurm_jobs = [episode.draft.job and episode.draft.job.slurm_job for episode in (leader, other)]
    known = (
        same_job or same_machine or leader.stream == other.stream or (slurm_jobs[0] and slurm_jobs[0] == slurm_jobs[1])
    )
    return not known and not leader.next_boot and not other.next_boot and not other.kernel


def place_culprits(incident: Incident, ranks: list[Rank], *, only_victims: bool) -> list[Culprit]:
    """The culprits, each once, with the rank, host and pid that the job's record adds to what the log names."""
    named = incident.culprits
    if len(ranks) > 1 and not only_victims and all(each.rank is None and not each.pid for each in named):
        # The kernel names a process. Failing that, the launcher ends the innocent with a signal.
        blamed = [
            rank for rank in ranks if str(rank.pid) == incident.facts.get("pid") and incident.cause in PROCESS_CAUSES
        ]
        blamed = blamed or [rank for rank in ranks if (rank.exit_code or 0) > 0 or crashed(rank.exit_code)]
        frame = next((each.frame for each in named), None)
        named = [Culprit(pid=rank.pid, host=rank.host, frame=frame) for rank in blamed if len(blamed) == 1]
    placed: dict[object, Culprit] = {}
    for culprit in named:
        matching = (rank for rank in ranks if rank.pid == culprit.pid or rank.rank == culprit.rank is not None)
        if rank := next(matching, ranks[0] if len(ranks) == 1 and culprit.rank is None else None):
            culprit = Culprit(rank=rank.rank, host=rank.host, pid=rank.pid, frame=culprit.frame)
        known = placed.setdefault(culprit.pid if culprit.rank is None else culprit.rank, culprit)
        known.frame = known.frame or culprit.frame
    if len(placed) > 1:
        placed.pop(None, None)
    return sorted(placed.values(), key=lambda culprit: (culprit.rank is None, culprit.rank or 0))
