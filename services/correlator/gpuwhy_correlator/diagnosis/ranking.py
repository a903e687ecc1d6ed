"""Weighs single lines: which state a cause, which only wrap or follow one, and which were survived."""

import re
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from gpuwhy_correlator.diagnosis.tracebacks import Structure, Traceback
from gpuwhy_schemas.logs import LINES_BEFORE, Line, Signal

# What stands for a signature where structure alone found the line.
CUT_SHORT, LAST_WORDS, UNKNOWN_ERROR, EXCEPTION = "traceback", "last-words", "unknown-error", "exception-"

RECOVERY_LINES, RECOVERY_SPAN = 3, 8
"""A retry is announced within so many lines of its error, and within so many if blank ones count."""

RECOVERY = re.compile(
    r"(?i)\bretrying|\bwill (?:re)?try\b|\bretry (?:in|after|\d)|\btrying again|\battempting to recover"
    r"|\bskipp(?:ing|ed) (?:this |the |current )?(?:batch|step|sample|iteration|example|file|image|import)"
    r"|\b(?:falling|fall|fell)[ -]?back (?:to|on)"
    r"|(?:reducing|decreasing|halving|lowering) (?:the )?batch|trying batch size|\bcontinuing\b|\bproceeding with"
    r"|\bwill be (?:disabled|skipped|ignored)|\bis disabled\b|\bignoring\b|\bmodule for custom nodes"
    r"|\bprocessing without"
)
_ABOUT_AN_ERROR = re.compile(r"(?i)error|fail|exception|could ?n|unable|cannot")
# Code catches these on purpose, so in a chain the exception raised next says more.
_CONTROL_FLOW = {"KeyError", "AttributeError", "StopIteration", "Empty", "CancelledError", "EndOfStream", "WouldBlock"}
_BEYOND_RETRY = ("killed", "program_fault", "collective_timeout", "gpu_memory_error", "gpu_lost")


class Weight(IntEnum):
    """How well a line explains a crash. Of equals, the first one wins."""

    AFTERMATH = 5
    WRAPPER = 10
    VICTIM = 15
    SURVIVED = 18
    CRASH = 20
    MENTION = 29
    """An ordinary exception's name, with no traceback."""
    EXCEPTION = 30


def weight_of_depth(depth: int) -> int:
    """A stated cause's place on that scale: a crash at 2, an ordinary exception at 3."""
    return 10 * depth


@dataclass
class RankedLine:
    index: int
    line: Line
    signal: Signal
    survived: bool = False
    """A warning, or an error that the program dealt with. Alone, it is no failure."""
    fatal: bool = False
    traceback: Traceback | None = None
    retried: bool = False
    """The lines after it speak of a retry or a fallback."""

    @property
    def weight(self) -> int:
        match self.signal.role:
            case "cause" | "warning" if self.survived:
                return Weight.SURVIVED
            case "cause" if (
                self.signal.signature.startswith(EXCEPTION) and self.traceback and not self.traceback.frames
            ):
                return Weight.MENTION
            case "cause" | "warning":
                return weight_of_depth(max(2, self.signal.depth))
            case "wrapper" if not self.survived:
                return Weight.CRASH if self.signal.depth > 3 else Weight.WRAPPER + self.signal.depth
            case "consequence" if self.signal.cause and not self.survived:
                return Weight.VICTIM
            case _:
                return Weight.AFTERMATH

    @property
    def counts(self) -> bool:
        """Whether it says that something failed."""
        return not self.survived and self.weight > Weight.AFTERMATH

    @property
    def states_a_death(self) -> bool:
        """Whether it shows a death, and does not only name what usually leads to one."""
        return _states_a_death(self.signal)

    @property
    def loses_work(self) -> bool:
        """Whether work is lost even if the program lives on: a request, or a server's use of its GPU."""
        without_gpu = self.signal.means == "no_gpu" and self.signal.fatal
        return self.states_a_death or without_gpu or "lost_request" in self.line.fields

    @property
    def uncaught(self) -> bool:
        return self.traceback is not None and self.traceback.top_level

    def seconds_after(self, other: "RankedLine") -> float:
        for first, second in ((other.line.uptime_s, self.line.uptime_s), (other.line.time, self.line.time)):
            if first is not None and second is not None:
                return abs(second - first)
        return 0


class Outcome(NamedTuple):
    root: RankedLine
    lost: bool
    went_on: bool = False
    """The same run made progress afterwards, or a new one began."""


def first_index(group: list[RankedLine]) -> int:
    """Where these lines begin, with their tracebacks."""
    return min(entry.traceback.start if entry.traceback else entry.index for entry in group)


def rank_lines(lines: list[Line], structure: Structure) -> list[RankedLine]:
    raised = {each.end: each for each in structure.tracebacks}
    ranked = []
    for index, line in enumerate(lines):
        signal = line.signal if line.signal and line.signal.role != "fact" else None
        traceback = raised.get(index)
        if signal and (signal.role == "harmless" or signal.kernel):
            if not (traceback and traceback.top_level and traceback.name):
                continue
            signal = None  # Whatever its message sounds like, the program died of it.
        if traceback:
            entry = _exception(index, signal, traceback, lines)
        elif signal and index not in structure.scaffolding:
            if signal.means == "no_gpu" and signal.role == "warning" and _expects_a_gpu(lines, index):
                signal = signal.model_copy(update={"role": "cause", "depth": 2, "fatal": True})
            casual = line.level in ("info", "warning") and not (_is_never_mild(signal) or "raised" in signal.fields)
            entry = RankedLine(index, line, signal, signal.role == "warning" or casual, signal.fatal)
        else:
            continue
        if not _is_never_mild(entry.signal):
            last = traceback.chain[-1] if traceback else None
            # An exception's own message says nothing of what the program did about it.
            entry.retried = _recovers(lines, last.end if last else index, own_words=not (last and last.frames))
            entry.survived |= entry.retried and not (last and last.top_level)
        ranked.append(entry)
    return ranked


def _states_a_death(signal: Signal) -> bool:
    """No retry undoes these, and no log level makes them mild."""
    return signal.fatal and (signal.cause in _BEYOND_RETRY or signal.role == "wrapper" or signal.depth == 5)


def _is_never_mild(signal: Signal) -> bool:
    """A server mentions in passing that it has no GPU, and calls it a fallback."""
    return _states_a_death(signal) or signal.means == "no_gpu"


def _expects_a_gpu(lines: list[Line], index: int) -> bool:
    """Whether the program has just shown that a GPU is there or was asked for. If not, the CPU may be all there is."""
    since = lines[index].number - LINES_BEFORE
    before = (line for line in lines[max(0, index - LINES_BEFORE) : index] if line.number >= since)
    return any("gpu_expected" in line.fields for line in before)


def _exception(index: int, signal: Signal | None, traceback: Traceback, lines: list[Line]) -> RankedLine:
    line, first = lines[index], traceback.chain[0]
    if not traceback.name:
        signal = Signal(signature=CUT_SHORT, role="wrapper", depth=1)
    elif not signal:
        depth = 2 if traceback is not traceback.chain[-1] and traceback.name in _CONTROL_FLOW else 3
        signal = Signal(signature=EXCEPTION + traceback.name, role="cause", cause="program_error", depth=depth)
    elif signal.role == "warning" or (signal.role == "cause" and signal.cause == "network"):
        signal = signal.model_copy(update={"role": "cause", "depth": max(3, signal.depth)})
    known = signal.role == "cause" and signal.depth > 3
    if known and line.message.rstrip(": ").endswith(traceback.name):
        signal = signal.model_copy(update={"depth": 3})  # A bare name says less than any line that follows it up.
    level = lines[first.start].level
    warned = level == "warning" or (level is None and first.frames > 0 and _warns(first.introduction))
    mentioned = not traceback.frames and line.level in ("info", "warning")
    uncaught = traceback.top_level or _states_a_death(signal)
    survived = not uncaught and (first.clean_up or traceback.clean_up or warned or mentioned)
    return RankedLine(index, line, signal, survived, signal.fatal or traceback.top_level or known, traceback)


def _warns(introduction: Line | None) -> bool:
    if not introduction or "Warning: " in introduction.text or not _ABOUT_AN_ERROR.search(introduction.message):
        return False
    return introduction.level == "warning" or bool(RECOVERY.search(introduction.message))


def _recovers(lines: list[Line], index: int, *, own_words: bool) -> bool:
    """Whether this line, or one of the next three, says that the program carries on."""
    following = [line for line in lines[index : index + RECOVERY_SPAN] if line.message.strip()]
    return any(
        RECOVERY.search(line.message) and line.number - lines[index].number < RECOVERY_SPAN
        for line in following[not own_words : 1 + RECOVERY_LINES]
    )
