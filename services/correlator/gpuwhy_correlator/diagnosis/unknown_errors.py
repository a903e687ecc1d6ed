"""Finds the line of an error that no signature knows, by how it sounds and where it stands."""

import re
from collections.abc import Iterable

from gpuwhy_correlator.diagnosis.complaints import PLAIN, SURE, complaint, shape
from gpuwhy_correlator.diagnosis.output import ADJACENT_LINES, Output
from gpuwhy_correlator.diagnosis.ranking import LAST_WORDS, RECOVERY, UNKNOWN_ERROR, RankedLine
from gpuwhy_schemas.logs import COMPLAINT_WORD, LINES_BEFORE, Line, Signal

SUSPECT_LINES = 6
"""How far above a wrapper an unknown complaint may stand."""
PASTED_LINES = 10
"""So short a log has no run to show. It was cut from one for its complaint, or is all that a failed start said."""
PARTING_LINES = 6
"""What a job script may still print after its program has named an error and died."""

_NAMES_AN_ERROR = re.compile(r"(?i)^\W*(?:\S+ ){0,3}?\W*(?:error|fatal)\b\W+[a-z]|(?-i:\b(?:ERROR|FAILED|NCCL WARN)\b)")
_LAST_ERROR = "Last error:"
"""After NCCL's general error, PyTorch quotes its last warning, which has the reason."""
_HEADING = re.compile(r"(?i)\W*(?:fatal(?: error)?\W*|(?:error|inconsistency) in user input:)$")


class UnknownErrors:
    def __init__(self, output: Output, good_run: Iterable[Line]) -> None:
        self._output, self._lines = output, output.lines
        self._familiar = {shape(line.message) for line in good_run}

    def _complains(self, index: int) -> bool:
        line = self._lines[index]
        is_casual = line.level in ("info", "warning") or (self._familiar and shape(line.message) in self._familiar)
        return not is_casual and self._output.is_free(index) and complaint(line) >= PLAIN

    def last_words(self, ranked: list[RankedLine]) -> list[RankedLine]:
        """An error that little but complaints follow may be what an unknown program died of."""
        complaints = 0
        is_pasted = not self._output.between(-1).progress and all(line.number <= PASTED_LINES for line in self._lines)
        latest = max((entry.index for entry in ranked if entry.counts), default=-1)
        for index in reversed(range(latest + 1, len(self._lines))[-LINES_BEFORE:]):
            line = self._lines[index]
            progress, ordinary = self._output.between(index)
            if progress or (others := ordinary - complaints) >= PARTING_LINES:
                break
            if self._complains(index) and not RECOVERY.search(line.message):
                is_named = line.level == "error" or bool(_NAMES_AN_ERROR.search(line.message))
                is_sure = complaint(line) >= SURE or (is_pasted and bool(COMPLAINT_WORD.search(line.message)))
                is_last = others < ADJACENT_LINES
                if (is_named and (is_sure or is_last)) or (is_sure and not others):
                    return [RankedLine(index, line, Signal(signature=LAST_WORDS, role="wrapper", depth=1))]
                complaints += 1
        return []

    def root_for(self, first: RankedLine, wrapper: RankedLine) -> RankedLine | None:
        """For a crash in which no signature names a cause. `first` is its first sign of failure."""
        found = self._announced(first, wrapper) or self._above(first.index)
        signal = wrapper.signal.model_copy(update={"title": "", "advice": [], "signature": UNKNOWN_ERROR})
        return None if found is None else RankedLine(found, self._lines[found], signal)

    def _announced(self, first: RankedLine, wrapper: RankedLine) -> int | None:
        """The line below a heading that promises the reason."""
        indexes = range(len(self._lines))
        for at in indexes[wrapper.index :][:SUSPECT_LINES]:
            if self._lines[at].text.endswith(_LAST_ERROR):
                return next(filter(self._output.is_free, indexes[at + 1 : at + 2]), None)
        below = indexes[first.index + 1 : first.index + ADJACENT_LINES]
        if _HEADING.match(first.line.text):
            return next(filter(self._output.is_free, below), None)
        return next(filter(self._complains, below), None) if first.line.text.endswith(":") else None

    def _above(self, start: int) -> int | None:
        """The complaint that began the nearest run of them."""
        found = None
        for index in reversed(range(start)):
            progress, ordinary = self._output.between(index, start if found is None else found - 1)
            if progress or ordinary > (SUSPECT_LINES if found is None else 0):
                break
            found = index if self._complains(index) else found
        return found
