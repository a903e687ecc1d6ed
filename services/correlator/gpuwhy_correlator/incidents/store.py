"""Keeps the incidents: has each one's episodes combined and judged by telemetry, and again as evidence comes."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import groupby

from gpuwhy_correlator.advice.book import Book
from gpuwhy_correlator.diagnosis.drafts import Episode, is_victim
from gpuwhy_correlator.diagnosis.ranking import Weight
from gpuwhy_correlator.diagnosis.stops import SUDDEN_STOP, without_orderly_stops
from gpuwhy_correlator.evidence.window import AFTER_S, BEFORE_S
from gpuwhy_correlator.health.warnings import STANDING
from gpuwhy_correlator.incidents import join
from gpuwhy_correlator.incidents.advising import add_advice, read_passages
from gpuwhy_correlator.incidents.blaming import name_ranks, other_culprits
from gpuwhy_correlator.incidents.combining import combine, place_culprits, precedence
from gpuwhy_correlator.incidents.filing import file_episodes
from gpuwhy_correlator.incidents.grouping import REPEAT_S
from gpuwhy_correlator.incidents.hang_outcome import is_hang, with_hang
from gpuwhy_correlator.incidents.job_store import JobStore, Part
from gpuwhy_correlator.storage.database import Database, sql
from gpuwhy_schemas.causes import MACHINE_CAUSES
from gpuwhy_schemas.incidents import Evidence, Incident, Quote
from gpuwhy_schemas.jobs import Job, JobStatus, short_id

_ANY_FINDING = "SELECT 1 FROM state.incidents WHERE id NOT IN (SELECT incident FROM state.episodes) LIMIT 1"
_ANY_CARD = "SELECT 1 FROM gpus WHERE host IS NOT DISTINCT FROM $host LIMIT 1"

JUDGED_TOGETHER = 100
"""So many incidents share a pass over the log lines, and have theirs in memory at once."""
MOST_FORMER_IDS = 20
DESCRIBED_JOBS = 20
"""In a crash loop, the later jobs are listed by their ids alone."""
SAME_NEWS_S = 120
"""A rule or a log line tells of a new fault within this time of the reading that shows it."""
EXTEND_S = 60
"""A warning that only goes on is written again this often."""


class IncidentStore:
    def __init__(self, database: Database, jobs: JobStore, *, saved: bool, book: Book) -> None:
        self._database, self._jobs, self._saved, self._book = database, jobs, saved, book
        self._absorbed: dict[str, set[str]] = defaultdict(set)
        self.revision = 0
        self.changed: dict[str, Incident] = {}

    def file(self, episodes: Mapping[str, Episode | None], jobs: list[Part]) -> set[str]:
        """Put each episode into its incident, or withdraw it. Returns the incidents that this, or these jobs, touch."""
        filed = file_episodes(self._database, self._jobs, episodes, jobs, saved=self._saved)
        for home, others in filed.absorbed.items():
            self._absorbed[home] |= others
        return filed.touched

    def with_late_data(self, start: float, end: float) -> set[str]:
        """The incidents that rows from this span came too late for."""
        rows = self._database.rows(sql("incidents_with_late_data"), start=start - AFTER_S, end=end + BEFORE_S)
        return {name for (name,) in rows}

    def latest_of_the_machine(self) -> set[str]:
        """Each host's last hardware failure. That it has not come again is evidence too."""
        return {name for (name,) in self._database.rows(sql("latest_failures"), causes=MACHINE_CAUSES) if name}

    def revise(self, names: Collection[str]) -> None:
        rows = self._database.rows(sql("incident_episodes"), incidents=list(names)) if names else []
        has_findings = bool(rows and self._database.rows(_ANY_FINDING))
        judged: list[Incident] = []
        for at in range(0, len(rows), JUDGED_TOGETHER):
            drafts = list(filter(None, (self._combine(*row) for row in rows[at : at + JUDGED_TOGETHER])))
            passages = read_passages(self._database, [witnesses for *_, witnesses in drafts])
            for (draft, status, _), own in zip(drafts, passages, strict=True):
                judged.append(incident := join.judge(self._database, draft, status))
                add_advice(self._database, self._book, incident, own)
                if incident.cause in MACHINE_CAUSES:  # It is evidence for the machine's later failures.
                    self._write([incident])
                if has_findings and incident.severity == "failure":
                    self._absorb_warnings(incident)
        self._write(judged)
        self._withdraw(set(names) - {incident.id for incident in judged})

    def _absorb_warnings(self, failure: Incident) -> None:
        for warning in self._alike(failure):
            if warning.severity == "warning" and not warning.root_line and not self._has_episodes(warning.id):
                self._withdraw({warning.id})
                self._absorbed[failure.id].add(warning.id)

    def _has_episodes(self, name: str) -> bool:
        return bool(self._database.rows("SELECT 1 FROM state.episodes WHERE incident = $id LIMIT 1", id=name))

    def _combine(
        self,
        name: str,
        rows: list[tuple[str, str, str | None]],
        totals: list[tuple[str, int, float | None]],
        job_ids: list[str] | None,
    ) -> tuple[Incident, JobStatus | None, list[Episode]] | None:
        """The draft that telemetry is to judge, the job that it happened in, and its crash's episodes, best first."""
        stored = [(Episode.model_validate_json(detail), crash, job) for detail, crash, job in rows]
        crash_of = {episode.key: crash for episode, crash, _ in stored}
        job_of = {episode.key: job for episode, _, job in stored}
        episodes = without_orderly_stops([episode for episode, *_ in stored])
        if any(episode.cancel for episode in episodes):  # Then its exit code is no news.
            episodes = [episode for episode in episodes if not episode.ending]
        if not any(map(self._is_worth_telling, episodes)):
            return None
        episodes.sort(key=lambda episode: crash_of[episode.key])
        hang = next(filter(is_hang, episodes), None) if not all(map(is_hang, episodes)) else None
        told = (episode for episode in episodes if episode is not hang)
        leader, draft = combine([list(own) for _, own in groupby(told, lambda episode: crash_of[episode.key])])
        if hang:
            leader, draft = with_hang(hang, leader, draft)
        draft.id, draft.severity = name, "failure" if leader.lost and not leader.incidental else "warning"
        if "wants_any_gpu" in draft.facts and self._database.rows(_ANY_CARD, host=draft.host):
            draft.severity = "failure"
            draft.evidence.append(Evidence(kind="supports", text="The readings show that this machine has a GPU."))

        count, last_time = next(total[1:] for total in totals if total[0] == draft.signature)
        if draft.signature == SUDDEN_STOP:
            draft.time = max(each.draft.time or 0 for each in episodes if each.next_boot and not each.orderly)
            draft.story = self._last_lines(draft) or draft.story
        else:
            draft.count, draft.last_time = count or 1, last_time
        if leader.next_boot and draft.time:
            job_ids = [*(job_ids or []), *(part.job for part in self._jobs.running_at(draft.host, draft.time))]
        witnesses = [episode for episode in episodes if crash_of[episode.key] == crash_of[leader.key]]
        own = next(
            filter(None, (job_of[each.key] for each in (leader, *witnesses) if each.draft.host == draft.host)), None
        )
        status = self._add_jobs(draft, own, list(dict.fromkeys(job_ids or [])))
        if any(culprit.rank is not None for each in episodes if not each.owner for culprit in each.draft.culprits):
            draft.culprits += other_culprits(self._database, draft, leader)
        name_ranks(self._database, draft, leader, crash_of[leader.key], self._jobs.parts_of(own))
        only_victims = is_victim(draft.cause, leader.weight)
        if not is_hang(leader):
            draft.culprits = place_culprits(draft, status.ranks if status else [], only_victims=only_victims)
        return draft, status, [leader, *sorted((w for w in witnesses if w is not leader), key=precedence, reverse=True)]

    def _is_worth_telling(self, episode: Episode) -> bool:
        if episode.incidental:  # `explain` mentions another program's trouble, if it has a cause.
            return self._saved and episode.draft.confidence != "possible"
        # An exception that a job outlived, as its exit code shows, is the job's own business.
        return episode.lost or episode.draft.severity == "warning" or episode.weight > Weight.EXCEPTION

    def _add_jobs(self, draft: Incident, own: str | None, ended: list[str]) -> JobStatus | None:
        """Returns what is recorded of the job that it happened in, with its ranks on all hosts."""
        parts = sorted(self._jobs.parts_of(own), key=lambda part: part.host != draft.host)
        status = (
            parts[0].status.model_copy(update={"ranks": [r for p in parts for r in p.status.ranks]}) if parts else None
        )
        if own:
            draft.job = Job(id=own).completed_by(status.job if status else None).completed_by(draft.job)
        for number, name in enumerate(ended if draft.severity == "failure" else []):
            known = [part.status.job for part in self._jobs.parts_of(name)] if number < DESCRIBED_JOBS else []
            draft.jobs.append(Job(id=name).completed_by(draft.job if name == own else next(iter(known), None)))
        return status

    def note(self, finding: Incident, *, stands: bool = False) -> None:
        """Record what telemetry alone found, unless it only goes on, or foretold a failure that is recorded.

        `stands` says that its card is unfit with this cause, of which there has been a warning, however long ago.
        """
        alike = self._alike(finding)
        if job := finding.job and finding.job.id:  # It is about that job, on whichever card it shows by now.
            anywhere = self._alike(finding.model_copy(update={"gpu": None, "host": None}))
            alike = [other for other in anywhere if other.job and other.job.id == job]
        if any(other.severity == "failure" or other.root_line for other in alike):
            return
        if finding.cause == "gpu_hang" and self._alike(finding.model_copy(update={"cause": "job_hang", "gpu": None})):
            return  # The stacks have told more.
        if known := next((other for other in alike if other.signature == finding.signature), None):
            if (finding.last_time or 0) > (known.last_time or 0) + EXTEND_S:
                self._write([known.model_copy(update={"last_time": finding.last_time})])
        elif (standing := next((other for other in alike if other.signature == STANDING), None)) or not stands:
            finding.id = short_id(finding.signature, finding.host, finding.gpu, finding.time, job or finding.title)
            if standing:  # The rule has more evidence, and takes that warning's place with no second alert.
                finding.id, finding.evidence = standing.id, standing.evidence + finding.evidence
            for part in self._jobs.running_at(finding.host, finding.last_time or finding.time or 0):
                if finding.job and not job and finding.job.pid in part.pids:
                    finding.job.id = part.job
            self._write([finding])

    def note_standing(self, warning: Incident) -> None:
        """Record a fault that makes a card unfit, unless a log line or a rule has just told of it."""
        # That a card must be replaced is news even in the midst of its lesser troubles.
        since = (warning.time or 0) - SAME_NEWS_S if warning.facts["state"] == "repair" else 0
        told = (each for each in self._alike(warning) if each.signature != STANDING and (each.time or 0) >= since)
        if self._saved or not any(told):
            self._write([warning])

    def _alike(self, incident: Incident) -> list[Incident]:
        """Other incidents with its cause, on its card, at about its time."""
        start = incident.time or 0
        rows = self._database.rows(
            sql("alike_incidents"),
            **incident.model_dump(include={"id", "cause", "host"}),
            start=start - REPEAT_S,
            end=(incident.last_time or start) + REPEAT_S,
        )
        others = (Incident.model_validate_json(detail) for (detail,) in rows)
        return [other for other in others if not other.gpu or not incident.gpu or other.gpu == incident.gpu]

    def _last_lines(self, stop: Incident) -> list[Quote]:
        rows = self._database.rows(sql("last_lines"), host=stop.host, alive=stop.time, booted=stop.next_boot)
        return [Quote(**fields) for (fields,) in reversed(rows)]

    def _write(self, incidents: list[Incident]) -> None:
        query = "SELECT id, detail FROM state.incidents WHERE id IN (SELECT unnest($ids))"
        stored = dict(self._database.rows(query, ids=[incident.id for incident in incidents])) if incidents else {}
        rows = []
        for incident in incidents:
            before = stored.get(incident.id)
            former = set(Incident.model_validate_json(before).former_ids if before else ())
            incident.former_ids = sorted(former | self._absorbed.pop(incident.id, set()))[:MOST_FORMER_IDS]
            if before != (detail := incident.model_dump_json()):
                row = {"id": incident.id, "time": incident.time, "host": incident.host, "updated": time.time()}
                rows.append(row | {"detail": detail})
                self.changed[incident.id] = incident
        if rows:
            self._database.replace("state.incidents", "id", rows)
            self.revision += 1

    def _withdraw(self, names: set[str]) -> None:
        for name in names:
            self.changed.pop(name, None)
            self._absorbed.pop(name, None)
        if names:
            query = "DELETE FROM state.incidents WHERE list_contains($ids, id)"
            self.revision += self._database.rows(query, ids=list(names))[0][0]
