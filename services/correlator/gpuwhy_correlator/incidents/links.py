"""The reasons for which one crash follows from another, outside the job that both belong to."""

from gpuwhy_correlator.diagnosis.drafts import Episode, is_victim
from gpuwhy_correlator.diagnosis.kernel_log import card_at_fault
from gpuwhy_correlator.diagnosis.ranking import Weight
from gpuwhy_correlator.diagnosis.wording import number_in
from gpuwhy_schemas.causes import MACHINE_CAUSES, PROCESS_CAUSES

TOGETHER_S = 5
"""Two witnesses of one moment, such as the kernel and NVML, speak within this time."""
SAME_CRASH_S = 30
"""A job may take this long to notice that its card or its worker has failed."""
ACROSS_HOSTS_S = 60
"""Allows for clocks that disagree."""
BEFORE_A_STOP_S = 120
"""A fault this close to a sudden stop may be what stopped the machine."""
AFTER_A_BOOT_S = 300
"""By this long after a boot, the kernel has said what it knows about the last one."""
USUAL_TIMEOUT_MS = 600_000
"""PyTorch's, for a collective whose line names none."""


def _differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other


def seconds_apart(one: Episode, other: Episode) -> float | None:
    a, b = one.draft, other.draft
    if a.time is not None and b.time is not None:
        return max(0, a.time - (b.last_time or b.time), b.time - (a.last_time or a.time))
    if one.uptime_s is not None and other.uptime_s is not None:
        return abs(one.uptime_s - other.uptime_s)
    return None


def waited_s(victim: Episode) -> float:
    """How long it waited for a dead rank before it said anything."""
    stated = number_in(victim.draft.facts, "timeout_ms")
    usual = USUAL_TIMEOUT_MS if victim.draft.cause == "collective_timeout" else 0
    return (usual if stated is None else stated) / 1000


def is_later(cause: Episode, follower: Episode) -> bool:
    return 0 < (follower.draft.time or 0) < (cause.draft.time or 0) - TOGETHER_S


def _came_too_late(cause: list[Episode], effect: list[Episode]) -> bool:
    """A later fault is not the cause of an earlier death, but clocks disagree, and some faults are reported late."""
    leader, follower = cause[0], effect[0]
    if not is_later(leader, follower):
        return False
    times = [each.draft.time for each in cause] + [line.time for each in cause for line in each.draft.story]
    began = min(filter(None, times))
    died = follower.draft.time or 0
    last_word = follower.draft.last_time or died
    if _differ(leader.draft.host, follower.draft.host):
        return began > last_word + ACROSS_HOSTS_S
    # A job may feel that its card has failed before the driver has looked. Any other death was its own.
    felt_it = follower.draft.cause in MACHINE_CAUSES or _lost_a_peer(follower)
    own_xid = any(each.kernel and each.draft.cause in PROCESS_CAUSES for each in effect)
    if leader.kernel and machine_failed(leader) and (own_xid or not felt_it):
        return began > died + TOGETHER_S
    return began > last_word + SAME_CRASH_S


def card(episode: Episode) -> str | None:
    return card_at_fault(episode.draft.cause, episode.draft.facts)


def machine_failed(episode: Episode) -> bool:
    return episode.lost and episode.draft.cause in MACHINE_CAUSES


def is_one_stop(stop: Episode, other: Episode) -> bool:
    """A sudden stop is one with what the kernel said just before it, or says about it after the next boot."""
    if _differ(stop.draft.host, other.draft.host):
        return False
    alive, booted, time = stop.draft.time or 0, stop.next_boot or 0, other.draft.time
    if other.next_boot:
        return max(alive, time or 0) < min(booted, other.next_boot)
    if "previous_boot" in other.draft.facts or other.source == "pstore":
        return alive - BEFORE_A_STOP_S < (time or booted) < booted + AFTER_A_BOOT_S
    near = (seconds_apart(stop, other) or 0) <= BEFORE_A_STOP_S and (time or 0) < booted
    return machine_failed(other) and near and not stop.orderly


def _is_vague(episode: Episode) -> bool:
    """It says that work was lost, and leaves open why."""
    return episode.draft.ambiguous or episode.weight < Weight.MENTION


def _lost_a_peer(episode: Episode) -> bool:
    is_saved_stack = episode.draft.cause == "job_hang" and not episode.draft.job
    return is_victim(episode.draft.cause, episode.weight) or is_saved_stack


def may_follow_another_log(episode: Episode) -> bool:
    """Of a failure that its own log explains, only the kernel can know more."""
    return episode.kernel or _is_vague(episode) or _lost_a_peer(episode)


def may_follow(episode: Episode) -> bool:
    """An ordinary exception, or a refused option, is nobody's fault but its own."""
    caused_outside = episode.draft.cause in (*MACHINE_CAUSES, *PROCESS_CAUSES, "storage", "gpu_out_of_memory")
    return not episode.next_boot and (caused_outside or may_follow_another_log(episode))


def befell_one_job(cause: Episode, follower: Episode) -> bool:
    """What the kernel says of one process, or one program of itself, cannot explain the ends of several jobs."""
    if cause.kernel:
        return cause.draft.cause in PROCESS_CAUSES
    return not machine_failed(cause) and not _lost_a_peer(follower)


def explains(cause: list[Episode], effect: list[Episode], named_together: bool) -> bool:
    """Whether one crash follows from another. Each comes as its witnesses, the leading one first."""
    leader, follower = cause[0], effect[0]
    if (apart := seconds_apart(leader, follower)) is None and not named_together:
        return False
    if leader.orderly or (follower.incidental and not follower.kernel):
        return False
    if not (leader.lost and follower.lost):
        agree = leader.draft.cause == follower.draft.cause and (leader.kernel or follower.kernel)
        return agree and any(_same_machine(each, follower, apart or 0, named_together) for each in cause)
    if _came_too_late(cause, effect):
        return False
    if _differ(leader.draft.host, follower.draft.host):
        on_time = min(apart or 0, abs((apart or 0) - waited_s(follower))) <= ACROSS_HOSTS_S
        return _lost_a_peer(follower) and on_time and _may_be_one_job(cause, effect)
    if leader.next_boot:
        return False
    jobs = [{each.owner.id for each in crash if each.owner} for crash in (cause, effect)]
    if all(jobs) and jobs[0].isdisjoint(jobs[1]) and not (leader.kernel and machine_failed(leader)):
        return False  # Only a fault of the machine ends two jobs.
    if follower.kernel:
        return _same_machine(leader, follower, apart or 0, named_together) or any(
            _same_machine(each, follower, seconds_apart(each, follower) or 0, named_together)
            for each in cause
            if each.kernel
        )
    if leader.kernel:
        return _same_machine(leader, follower, apart or 0, named_together)
    if leader.stream == follower.stream and _one_writer(leader, follower):
        return False  # Its own reader has told them apart.
    if not _may_be_one_job(cause, effect) or (apart or 0) > SAME_CRASH_S + waited_s(follower):
        return False
    other_output = follower.weight < Weight.MENTION and (named_together or (apart or 0) <= TOGETHER_S)
    return (
        _lost_a_peer(follower)
        or (machine_failed(leader) and follower.draft.ambiguous)
        or (other_output and not _differ(_pid(leader), _pid(follower)))
    )


def _pid(episode: Episode) -> int | None:
    return episode.draft.job.pid if episode.draft.job else None


def _one_writer(one: Episode, other: Episode) -> bool:
    return _pid(one) == _pid(other) and one.writer == other.writer


def _may_be_one_job(cause: list[Episode], effect: list[Episode]) -> bool:
    """Where nothing says that they are two jobs, and both ran at the time."""
    for one, other in ((one, other) for one in cause for other in effect):
        jobs = one.draft.job, other.draft.job
        if jobs[0] and jobs[1] and _differ(jobs[0].slurm_job, jobs[1].slurm_job):
            return False
        same_host = not _differ(one.draft.host, other.draft.host)
        if same_host and jobs[0] and jobs[1] and _differ(jobs[0].container, jobs[1].container):
            return False
        if one.owner and other.owner and (same_host or one.owner.distributed or other.owner.distributed):
            return False
        if other.owner and other.owner.start and one.draft.time and other.owner.start > one.draft.time + TOGETHER_S:
            return False
    return True


def _same_machine(leader: Episode, follower: Episode, apart: float, named_together: bool) -> bool:
    """Whether the kernel's word and another witness's on the same host are about one fault."""
    if _differ(leader.draft.host, follower.draft.host) or _differ(card(leader), card(follower)):
        return False
    if leader.kernel and follower.kernel:
        if leader.stream == follower.stream or _differ(_pid(leader), _pid(follower)):
            return False
        return apart <= (SAME_CRASH_S if machine_failed(leader) else TOGETHER_S)
    kernel, job = (leader, follower) if leader.kernel else (follower, leader)
    if not kernel.kernel or apart > SAME_CRASH_S + waited_s(job):
        return False
    if job.owner:
        elsewhere = card(kernel) and job.owner.cards and card(kernel) not in job.owner.cards
        began_later = kernel.draft.last_time and (job.owner.start or 0) > kernel.draft.last_time
        if (elsewhere and not _lost_a_peer(job)) or (began_later and job.draft.cause != "driver_setup"):
            return False
    causes = {kernel.draft.cause, job.draft.cause}
    if kernel.draft.cause not in PROCESS_CAUSES:
        hardware = causes <= {*MACHINE_CAUSES, "program_fault"}
        # No fault of the machine fills a card's memory, and an undated log may be days from it.
        vouched_for = named_together and not kernel.incidental and job.draft.cause != "gpu_out_of_memory"
        return _is_vague(job) or len(causes) == 1 or hardware or vouched_for
    # The kernel names one process. If a recorded job had it, or would have had it on its card, that was seen.
    if kernel.owner or (job.owner and job.owner.cards and card(kernel) and _pid(kernel)):
        return bool(kernel.owner and job.owner and kernel.owner.id == job.owner.id) or not (job.owner or _pid(job))
    if job.owner and apart > TOGETHER_S:
        return False
    agrees = (job.draft.cause == "killed") == (kernel.draft.cause == "host_out_of_memory")
    vouched_for = named_together and not job.incidental
    return len(causes) == 1 or (_is_vague(job) and (agrees or vouched_for))
