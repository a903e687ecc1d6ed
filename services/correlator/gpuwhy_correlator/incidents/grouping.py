"""Decides which episodes are one incident. Being close in time is no reason.

First the witnesses of one crash are joined: a job's logs and its exit, and each victim with its one best cause. Then
the crashes that are the very same failure again. The result does not depend on the order of the episodes.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import groupby, pairwise

from gpuwhy_correlator.diagnosis.drafts import Episode
from gpuwhy_correlator.incidents.combining import precedence
from gpuwhy_correlator.incidents.hang_outcome import hang_endings, is_hang
from gpuwhy_correlator.incidents.links import (
    SAME_CRASH_S,
    befell_one_job,
    card,
    explains,
    is_later,
    is_one_stop,
    may_follow,
    may_follow_another_log,
    seconds_apart,
    waited_s,
)
from gpuwhy_schemas.causes import MACHINE_CAUSES
from gpuwhy_schemas.jobs import Job

REPEAT_S = 600
"""The same failure after a longer time is a new incident, with readings and an alert of its own."""
IN_ONE_JOB_S = 60
"""A job's ranks and launcher report one crash within this time, by clocks that may disagree."""
CANDIDATES = 200
"""A victim looks for its cause among so many of the nearest crashes."""

_NUMBERS = re.compile(r"[0-9a-f.]+")

Crash = list[Episode]
"""The witnesses of one occurrence, the leading one first."""


class _Sets:
    def __init__(self, episodes: Iterable[Episode]) -> None:
        self._episodes = list(episodes)
        self._parents = {episode.key: episode.key for episode in self._episodes}

    def find(self, episode: Episode) -> str:
        key = episode.key
        while (parent := self._parents[key]) != key:
            self._parents[key] = self._parents[parent]
            key = parent
        return key

    def join(self, one: Episode, other: Episode) -> None:
        self._parents[self.find(one)] = self.find(other)

    def all(self) -> list[list[Episode]]:
        sets = defaultdict(list)
        for episode in self._episodes:
            sets[self.find(episode)].append(episode)
        return [sorted(each, key=precedence, reverse=True) for each in sets.values()]


def group(episodes: list[Episode], *, named_together: bool, repeat_s: float) -> list[list[Crash]]:
    """Each incident's crashes. With `named_together`, somebody passed these logs as those of one event."""
    episodes = sorted(episodes, key=_order)
    witnesses = _Sets(episodes)
    for pair in (*_within_jobs(episodes), *_stops(episodes), *hang_endings(episodes)):
        witnesses.join(*pair)
    for pair in list(_victims(witnesses.all(), named_together)):
        witnesses.join(*pair)

    crashes = {crash[0].key: crash for crash in witnesses.all()}
    leaders = sorted((crash[0] for crash in crashes.values()), key=_order)
    incidents = _Sets(leaders)
    for pair in (*_repeats(leaders, crashes, repeat_s), *_ranks_in_their_own_logs(leaders)):
        incidents.join(*pair)
    return [[crashes[leader.key] for leader in incident] for incident in incidents.all()]


def _order(episode: Episode) -> tuple[float, str, int]:
    return episode.draft.time or 0, episode.stream, episode.first_line


def _job(episode: Episode) -> Hashable:
    job = episode.draft.job
    if episode.owner:
        return episode.owner.id
    if job and job.slurm_job:
        return "slurm", job.slurm_job
    return (episode.draft.host, job.pid) if job and job.pid else None


def _within_jobs(episodes: list[Episode]) -> Iterator[tuple[Episode, Episode]]:
    """What one job says about a crash in several places. One log's own reader has told its crashes apart."""
    jobs = defaultdict(list)
    for episode in episodes:
        if (job := _job(episode)) and not is_hang(episode):
            jobs[job].append(episode)
    for own in jobs.values():
        latest: dict[tuple[str, bool], Episode] = {}
        for episode in (each for each in own if not each.ending):
            witness = episode.stream, episode.kernel
            others = (other for other in reversed(latest.values()) if (other.stream, other.kernel) != witness)
            if other := next((other for other in others if _is_one_crash(other, episode)), None):
                yield other, episode
            latest.pop(witness, None)
            latest[witness] = episode
        last_words = [each for each in own if (each.lost or each.cancel) and not each.went_on and not each.ending]
        endings = [each for each in own if each.ending]
        yield from pairwise([*last_words[-1:], *endings])


def _is_one_crash(earlier: Episode, later: Episode) -> bool:
    apart = seconds_apart(earlier, later) or 0
    if earlier.lost and later.lost:
        return apart <= IN_ONE_JOB_S + waited_s(later) and not (earlier.went_on and apart > SAME_CRASH_S)
    return apart <= SAME_CRASH_S and earlier.draft.cause == later.draft.cause


def _stops(episodes: list[Episode]) -> Iterator[tuple[Episode, Episode]]:
    for stop in (episode for episode in episodes if episode.next_boot):
        yield from ((stop, other) for other in episodes if other is not stop and is_one_stop(stop, other))


def _victims(crashes: list[Crash], named_together: bool) -> Iterator[tuple[Episode, Episode]]:
    """Each crash that follows from another, with the one that explains it best. So no victim joins two causes."""
    crashes = sorted(crashes, key=lambda crash: _order(crash[0]))
    times = [crash[0].draft.time or 0 for crash in crashes]
    ranked = [precedence(crash[0]) for crash in crashes]
    by_strength = sorted(range(len(crashes)), key=ranked.__getitem__, reverse=True)
    strength = {at: -place for place, at in enumerate(by_strength)}
    untimed = bisect_right(times, 0)
    strongest = [at for at in by_strength if at < untimed][:CANDIDATES]
    everyone, rivals = range(len(crashes)), defaultdict(list)
    kernels = {at for at, crash in enumerate(crashes) if crash[0].kernel}
    for own, crash in enumerate(crashes):
        follower, moment = crash[0], crash[0].draft.time
        if not may_follow(follower):
            continue
        if moment:
            centres = {bisect_left(times, moment), bisect_left(times, moment - waited_s(follower))}
            near = [other for at in centres for other in everyone[max(0, at - CANDIDATES // 2) : at + CANDIDATES // 2]]
        else:
            near = list(everyone[untimed:][-CANDIDATES:])
        possible = everyone if may_follow_another_log(follower) else kernels
        stronger = [at for at in (*near, *strongest) if at in possible and strength[at] > strength[own]]
        stronger.sort(key=strength.__getitem__, reverse=True)
        if not (cause := _best_cause([crashes[at] for at in stronger], crash, named_together)):
            continue
        if befell_one_job(cause, follower) and any(each.owner for each in crash):
            rivals[cause.key].append((follower, cause))
        else:
            yield follower, cause
    for pairs in rivals.values():
        yield min(pairs, key=lambda pair: (seconds_apart(*pair) or 0, pair[0].key))


def _best_cause(strongest_first: list[Crash], crash: Crash, named_together: bool) -> Episode | None:
    """Of those that explain it: the kernel's report of the same, then the weightiest, the nearest and the strongest."""
    follower, last_resort = crash[0], None

    def likeness(other: Crash) -> tuple[bool, int]:
        cause = other[0]
        return (
            cause.kernel and cause.draft.signature == follower.draft.signature,
            0 if follower.kernel else cause.weight,
        )

    for _, equals in groupby(sorted(strongest_first, key=likeness, reverse=True), likeness):
        best, least_apart = None, math.inf
        for other in equals:
            apart = round(seconds_apart(other[0], follower) or 0)
            if apart < least_apart and explains(other, crash, named_together):
                best, least_apart = other[0], apart
            if not least_apart:  # Of thousands of ranks that time out together, the first will do.
                break
        if best and not (best.kernel and is_later(best, follower)):
            return best
        last_resort = last_resort or best
    return last_resort


def _repeats(leaders: list[Episode], crashes: dict[str, Crash], repeat_s: float) -> Iterator[tuple[Episode, Episode]]:
    latest: dict[Hashable, Episode] = {}
    for episode in leaders:
        if episode.next_boot:
            continue
        for sameness in _sameness(crashes[episode.key]):
            if (earlier := latest.get(sameness)) and (seconds_apart(earlier, episode) or 0) <= repeat_s:
                yield earlier, episode
            latest[sameness] = episode


def _ranks_in_their_own_logs(leaders: list[Episode]) -> Iterator[tuple[Episode, Episode]]:
    """Ranks that died of one error together, though each gave its own numbers, and no job is recorded."""
    latest: dict[Hashable, Episode] = {}
    for episode in (each for each in leaders if each.lost and not each.owner and each.rank is not None):
        draft, job = episode.draft, episode.draft.job or Job()
        places = [(each.frame.file, each.frame.function) for each in draft.culprits[:1] if each.frame]
        words = None if _is_known(episode) else (_NUMBERS.sub("", episode.message), *places)
        where = draft.host, card(episode), _NUMBERS.sub("", episode.source), job.slurm_job, job.container, job.user
        earlier, latest[draft.signature, words, where] = latest.get((draft.signature, words, where)), episode
        is_another = earlier and earlier.rank != episode.rank and earlier.stream != episode.stream
        if earlier and is_another and (seconds_apart(earlier, episode) or 0) <= IN_ONE_JOB_S:
            yield earlier, episode


def _is_known(episode: Episode) -> bool:
    """An error that no signature knows has its own words for a title."""
    return not episode.message.startswith(episode.draft.title) or not episode.lost


def _sameness(crash: Crash) -> Iterator[Hashable]:
    """Keys that a crash shares with those that are the very same failure."""
    leader = crash[0]
    if any(map(is_hang, crash)):  # Timeouts all read alike. Only one job's pauses at one line are the same.
        yield from [(_job(leader), leader.message)] * leader.went_on
        return
    draft, owner = leader.draft, next((each.owner for each in crash if each.owner), None)
    pci = next(filter(None, map(card, crash)), None)
    what = draft.host, draft.signature, leader.lost, pci
    if leader.kernel and draft.cause in MACHINE_CAUSES:
        yield what
        if leader.lost and pci:  # A card that has failed keeps failing in new words until it is reset.
            yield draft.host, pci
        return
    # A known error is the same whatever its numbers. Any other is known only by its words, and where it was raised.
    frames = [culprit.frame.model_dump_json() for culprit in draft.culprits[:1] if culprit.frame]
    words = leader.message, *frames
    is_known = _is_known(leader)
    if owner:
        program = (owner.command or owner.id, owner.user, *owner.cards) if leader.lost else owner.id
        yield what, program, None if is_known else words
    elif leader.kernel:
        yield what, draft.job and draft.job.pid, draft.job and draft.job.name
    else:
        yield what, leader.source, None if is_known else words
        yield what, words, draft.job and (draft.job.container, draft.job.user)
