"""An episode: what one writer says about one crash, as a draft incident that telemetry has not judged yet."""

import re

from gpuwhy_correlator.diagnosis.guessed_cause import guess_cause
from gpuwhy_correlator.diagnosis.ranking import (
    CUT_SHORT,
    LAST_WORDS,
    UNKNOWN_ERROR,
    Outcome,
    RankedLine,
    Weight,
    first_index,
)
from gpuwhy_correlator.diagnosis.tracebacks import rank_of
from gpuwhy_correlator.diagnosis.wording import number_in
from gpuwhy_schemas.causes import MACHINE_CAUSES, PROCESS_CAUSES, Cause
from gpuwhy_schemas.incidents import Confidence, Culprit, Evidence, Incident, Quote
from gpuwhy_schemas.jobs import Job
from gpuwhy_schemas.logs import LINES_AFTER, LINES_BEFORE, RANK_FIELDS, Line, Signal
from gpuwhy_schemas.model import Model

STORY_LINES = 8
CONTEXT_LINES = 3
TITLE_CHARACTERS = 120
FLOOD_LINES = 20
"""Loggers and wrappers print one error a few times. From this many on, each line is the error happening again."""

_GPU_WORK = re.compile(r"(?i)cuda|nccl|cudnn|torch|tensorflow|\bjax|ggml|llama|vllm|sglang|tensorrt|onnx|comfy")
_ORDINAL = re.compile(r"current device: (\d+)|\bcuda:(\d+)|\bGPU:(\d+)|\[(\d+)\] \S*\s?NCCL WARN")
_BUG = re.compile(r"-(?:Key|Index|Name|Attribute|Type|Syntax|ZeroDivision|UnboundLocal|ModuleNotFound)Error$")
_SLURM_FILE = re.compile(r"slurm[-_](\d+)")
_NO_FACTS = {"part", "rank_pid", "group", "group_rank", "completed", "lost_request", "raised", *RANK_FIELDS}
_WHOLE_CRASH_FACTS = {"slurm_job", "recovery", "timeout_ms", "loader_worker"}
"""These hold for a crash whichever of its lines states them."""
_ADDRESSES = re.compile(r"0x[0-9a-fA-F]+|(?<=pid[ =])\d+")


class Stream(Model):
    """What is known of one log besides its lines. All of it is stored."""

    id: str
    source: str
    host: str | None
    ambient: bool = False
    historic_through: int = 0
    at_end: bool = False
    job: Job | None = None
    last_time: float | None = None
    open_from: int = 0
    """The episodes that begin before this line are settled."""
    open_time: float | None = None
    """No line from there on is older."""
    watched_through: int = 0
    """Up to this line, ordinary lines may still change what the last signal means."""
    routine: list[str] = []


class Owner(Model):
    """The recorded job that an episode belongs to, as far as grouping needs it."""

    id: str
    command: str | None = None
    user: str | None = None
    cards: list[str] = []
    """The PCI addresses of its cards on the episode's host."""
    start: float | None = None
    exit_code: int | None = None
    distributed: bool = False
    """It is known which other hosts' jobs it is one with."""


class Episode(Model):
    key: str
    stream: str
    source: str
    first_line: int = 0
    last_line: int = 0
    uptime_s: float | None = None
    writer: str | None = None
    kernel: bool = False
    weight: int
    """That of its root line."""
    incidental: bool = False
    """A cancel, or the trouble of a program that nobody asked about and that nothing ties to a GPU."""
    cancel: bool = False
    died: bool = False
    """It shows work being lost, and does not only name what usually leads to that."""
    went_on: bool = False
    """The work made progress afterwards, or began again."""
    orderly: bool = False
    """No failure, but proof that a boot ended as it should."""
    ending: bool = False
    """It is a job's exit, and not what a log says."""
    message: str = ""
    """Its root line, without what changes from one run to the next."""
    counted: str | None = None
    """The signature whose lines say how often it happened, if any does."""
    counted_lines: int = 1
    first_counted_line: int = 0
    left_out: int = 0
    """How many more lines like those were left out as repeats."""
    draft: Incident
    owner: Owner | None = None

    @property
    def next_boot(self) -> float | None:
        return self.draft.next_boot

    @property
    def lost(self) -> bool:
        """Whether work was lost. A job that exited well has outlived whatever only sounded fatal."""
        outlived = self.owner is not None and self.owner.exit_code == 0 and not (self.died or self.kernel)
        return self.draft.severity == "failure" and not outlived

    @property
    def times(self) -> int:
        """How often it happened."""
        left_out = self.left_out
        if not self.counted:
            return 1
        if self.kernel:
            return self.counted_lines + left_out
        # If the work went on after it, then each passage like it is another time.
        each, passages = self.counted_lines, 1 + round(left_out / self.counted_lines)
        if not self.went_on:
            each, passages = each + left_out, 1
        return passages * (each if each >= FLOOD_LINES and not self.ends_a_program else 1)

    @property
    def rank(self) -> int | None:
        return rank_of(self.draft.root_line) if self.draft.root_line else None

    @property
    def ends_a_program(self) -> bool:
        """Then more of its lines come from more ranks or threads, and are the same crash."""
        return self.rank is not None or self.draft.cause in ("program_fault", "collective_timeout", "network")


def quote(line: Line, source: str) -> Quote:
    role = line.signal.role if line.signal else None
    return Quote(
        text=line.text,
        source=source,
        line=line.number,
        message_at=line.message_at,
        time=line.time,
        host=line.host,
        role=role,
    )


def episode_of(
    stream: Stream, lines: list[Line], group: list[RankedLine], outcome: Outcome, *, kernel: bool
) -> Episode:
    root, lost, went_on = outcome
    signal, line = root.signal, root.line
    around = lines[max(0, group[0].index - LINES_BEFORE) : group[-1].index + LINES_AFTER // 2]
    facts = _facts(root, group, around)
    times = [entry.line.time for entry in group if entry.line.time]
    later = (each.time for each in lines[root.index : root.index + LINES_AFTER] if each.time)
    guessed = _guessed_cause(root)
    draft = Incident(
        id="",
        severity="failure" if lost else "warning",
        cause=guessed or signal.cause or "program_error",
        confidence="possible" if guessed else _confidence(root),
        title=signal.title or line.message.strip()[:TITLE_CHARACTERS],
        time=line.time or next(later, None),
        last_time=max(times, default=None),
        host=line.host or stream.host,
        root_line=quote(line, stream.source),
        evidence=_evidence(root, group, lost, guessed),
        advice=signal.advice,
        story=[quote(entry.line, stream.source) for entry in _story(root, group)],
        context=[
            quote(each, stream.source)
            for each in lines[max(0, root.index - CONTEXT_LINES) : root.index + CONTEXT_LINES + 1]
        ],
        job=_job(stream, root, facts),
        culprits=_culprits(root, group) if lost and not kernel else [],
        signature=signal.signature,
        facts=facts,
        ambiguous=signal.ambiguous,
        historic=line.number <= stream.historic_through,
    )
    first = first_index(group)
    own_lines = [entry.line for entry in group] if kernel else lines[first : group[-1].index + 1]
    counted = _counted(root, group, own_lines, kernel)
    return Episode(
        key=f"{stream.id}:{group[0].line.number}",
        stream=stream.id,
        source=stream.source,
        first_line=group[0].line.number,
        first_counted_line=lines[first].number,
        last_line=group[-1].line.number,
        uptime_s=line.uptime_s,
        writer=line.writer,
        kernel=kernel,
        weight=root.weight,
        incidental=signal.role == "cancel" or _is_incidental(stream, root, around, kernel),
        cancel=signal.role == "cancel",
        died=lost and any(entry.counts and (entry.uncaught or entry.states_a_death) for entry in group),
        went_on=went_on,
        message=_ADDRESSES.sub("", line.message.strip()),
        counted=counted[0].signature if counted else None,
        counted_lines=len(counted),
        draft=draft,
    )


def slurm_job_in(file_name: str) -> str | None:
    return named[1] if (named := _SLURM_FILE.search(file_name)) else None


def _job(stream: Stream, root: RankedLine, facts: dict[str, str]) -> Job | None:
    job = (stream.job or Job()).model_copy(update={"start": None})
    # With a card's own fault, the driver names whichever process called it last. That may be a monitor.
    if (pid := number_in(facts, "pid")) is not None and root.signal.kernel and root.signal.cause in PROCESS_CAUSES:
        job.pid, job.name = pid, facts.get("process")
    job.pid = job.pid or root.line.pid
    job.slurm_job = job.slurm_job or facts.get("slurm_job") or slurm_job_in(stream.source)
    return job if job != Job() else None


def _is_incidental(stream: Stream, root: RankedLine, around: list[Line], kernel: bool) -> bool:
    line, cause = root.line, root.signal.cause
    if kernel:
        on_cards = {each.fields.get("process") for each in around if "xid" in each.fields}
        used_a_gpu = root.signal.fields.get("process", "") in on_cards or _GPU_WORK.search(line.message)
        return root.signal.means == "process_crash" and not used_a_gpu
    gpu_work = cause in (*MACHINE_CAUSES, "gpu_out_of_memory", "collective_timeout")
    gpu_work &= cause != "driver_setup" or bool(re.search("(?i)nvidia|nvml|gpu", line.text))
    about = [] if line.writer == "systemd" else around  # The lines around systemd's are about other services.
    return stream.ambient and not gpu_work and not any(_GPU_WORK.search(each.text) for each in about)


def _counted(root: RankedLine, group: list[RankedLine], lines: list[Line], kernel: bool) -> list[Signal]:
    """The signals that each stand for one occurrence: those like the root's or, if it has none, like the first."""
    pids = {entry.signal.fields.get("pid") for entry in group} - {None}
    if kernel and root.signal.cause in PROCESS_CAUSES and len(pids) < 2:
        return []  # A process dies only once, however many lines say so.
    signals = [line.signal for line in lines if line.signal and line.signal.wakes and "part" not in line.signal.fields]
    own = root.line.signal if root.line.signal in signals else next(iter(signals), None)
    return [signal for signal in signals if own and signal.signature == own.signature]


def _culprits(root: RankedLine, group: list[RankedLine]) -> list[Culprit]:
    """The ranks that state the root cause themselves. One that timed out or lost a peer is a victim."""
    if is_victim(root.signal.cause, root.weight):
        return []
    culprits: dict[object, Culprit] = {}
    for entry in group:
        if entry.index == root.index or (entry.counts and entry.signal.signature == root.signal.signature):
            fields, frame = entry.signal.fields, entry.traceback and entry.traceback.own_frame
            rank, pid = rank_of(entry.line), number_in(fields, "rank_pid")
            if rank is not None or pid or (frame and entry.index == root.index):
                culprits.setdefault(pid if rank is None else rank, Culprit(rank=rank, pid=pid, frame=frame))
    return list(culprits.values())


def is_victim(cause: str | None, weight: int) -> bool:
    return cause in ("collective_timeout", "network") and weight <= Weight.EXCEPTION


def _facts(root: RankedLine, group: list[RankedLine], around: list[Line]) -> dict[str, str]:
    """What the root line states, completed by the lines that agree with it about the cause."""
    facts = dict(root.signal.fields)
    for entry in group:
        agrees = entry.signal.cause == root.signal.cause and rank_of(entry.line) == rank_of(root.line)
        facts = {
            name: value for name, value in entry.signal.fields.items() if agrees or name in _WHOLE_CRASH_FACTS
        } | facts
    cards = {entry.signal.fields["pci"] for entry in group if entry.counts and "pci" in entry.signal.fields}
    if len(cards) == 1:
        facts.setdefault("pci", cards.pop())
    for line in around:
        if "uuid" in line.fields and line.fields.get("pci") == facts.get("pci"):
            facts["uuid"] = line.fields["uuid"]
        continues_it = 0 <= line.number - root.line.number < CONTEXT_LINES and rank_of(line) == rank_of(root.line)
        if continues_it and root.signal.cause != "program_error" and (ordinal := _ORDINAL.search(line.text)):
            facts.setdefault("ordinal", ordinal[ordinal.lastindex or 0])
    return {name: value for name, value in facts.items() if name not in _NO_FACTS}


def _guessed_cause(root: RankedLine) -> Cause | None:
    """Where no signature names a cause, the line's words may. Python's own names for a bug leave no doubt."""
    signal = root.signal
    says_nothing = signal.cause in (None, "program_error") and not signal.title and not _BUG.search(signal.signature)
    is_unknown = says_nothing or signal.signature in (UNKNOWN_ERROR, LAST_WORDS)
    cause = guess_cause(root.line.message) if is_unknown else None
    return None if cause == "program_error" else cause


def _confidence(root: RankedLine) -> Confidence:
    if root.signal.role in ("warning", "cancel"):
        return "likely"
    if root.signal.role != "cause":
        return "likely" if root.signal.title and root.weight >= Weight.VICTIM else "possible"
    if root.signal.means == "illegal_access":
        return "likely"
    return "certain" if root.weight > Weight.EXCEPTION and not root.signal.ambiguous else "likely"


def _story(root: RankedLine, group: list[RankedLine]) -> list[RankedLine]:
    first_of_each = {entry.signal.signature: entry for entry in reversed(group) if entry.index != root.index}
    others = [entry for name, entry in first_of_each.items() if name not in (root.signal.signature, CUT_SHORT)]
    return sorted([root, *others[-STORY_LINES:]], key=lambda entry: entry.index)


def _evidence(root: RankedLine, group: list[RankedLine], lost: bool, guessed: Cause | None) -> list[Evidence]:
    evidence = []
    after = [entry for entry in group if entry.index > root.index and entry.signal.signature != root.signal.signature]
    if lost and after:
        text = f"The errors after line {root.line.number}, up to line {after[-1].line.number}, follow from it."
        evidence.append(Evidence(kind="context", text=text))
    if root.signal.signature in (UNKNOWN_ERROR, LAST_WORDS):
        text = "No signature knows this line. It was chosen by its words and its place."
        evidence.append(Evidence(kind="unseen", text=text))
    elif guessed:
        evidence.append(Evidence(kind="unseen", text="No signature knows this error. Its words suggest the cause."))
    if root.signal.means == "illegal_access":
        text = "The fault is certain, but not that the program is to blame: a driver or an unstable card causes it too."
        evidence.append(Evidence(kind="unseen", text=text))
    if recovery := next((each.signal.fields["recovery"] for each in group if "recovery" in each.signal.fields), None):
        evidence.append(Evidence(kind="context", text=f"The driver asks for: {recovery}."))
    return evidence
