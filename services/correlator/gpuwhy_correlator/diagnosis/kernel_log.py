"""The kernel's lines. It states faults plainly, so a cascade is told from a new fault by card, process and time."""

from collections.abc import Mapping

from gpuwhy_correlator.diagnosis.ranking import Outcome, RankedLine
from gpuwhy_correlator.diagnosis.reported_stops import reports_a_stop
from gpuwhy_schemas.causes import MACHINE_CAUSES, PROCESS_CAUSES
from gpuwhy_schemas.logs import Line

CASCADE_S = 120
"""A failing card or host may take this long between its messages."""
ONE_CRASH_S = 1.5
"""The Xids of one program's fault come within milliseconds, but many logs give only whole seconds."""
ONE_SHORTAGE_S = 5
"""When RAM runs out, the kernel may kill several processes to make room."""
ONE_ONSET_S = 5
"""A failing card may trip a program so long before the driver sees it fail. After that, the program had died first."""
OPEN_FAULTS = 16
"""So many cards may be failing at once."""


class KernelLog:
    def __init__(self, lines: list[Line]) -> None:
        self.lines = [line for line in lines if line.repeats is None]
        # The kernel survives the failed assertions and allocations that would end a program.
        self.ranked = [
            RankedLine(index, line, signal, survived=signal.role == "warning")
            for index, line in enumerate(self.lines)
            if (signal := line.signal)
            and signal.role not in ("harmless", "fact")
            and (signal.kernel or signal.cause in MACHINE_CAUSES)
            and not reports_a_stop(line)
        ]

    def groups(self, since: int) -> list[list[RankedLine]]:
        """The ranked lines from number `since` on, in one group for each fault. Two cards' lines may alternate."""
        faults: list[_Fault] = []
        for entry in (entry for entry in self.ranked if entry.line.number >= since):
            if not (fault := next((each for each in reversed(faults[-OPEN_FAULTS:]) if each.goes_on_in(entry)), None)):
                faults.append(fault := _Fault(entry))
            fault.add(entry)
        return [fault.lines for fault in faults]

    def judge(self, group: list[RankedLine]) -> Outcome | None:
        root = max(group, key=lambda entry: entry.weight)
        return Outcome(root, lost=root.counts) if root.signal.cause else None


class _Fault:
    def __init__(self, first: RankedLine) -> None:
        self.lines: list[RankedLine] = []
        self._anchor = self._root = first
        """Its latest sign of failure or, while it has none, its latest line; and its weightiest."""
        self._card: str | None = None
        self._pid: str | None = None

    def add(self, entry: RankedLine) -> None:
        self.lines.append(entry)
        self._anchor = entry if entry.counts or not self._anchor.counts else self._anchor
        self._root = max(self._root, entry, key=lambda each: each.weight)
        self._card = self._card or _card(entry)
        self._pid = self._pid or entry.signal.fields.get("pid")

    def goes_on_in(self, entry: RankedLine) -> bool:
        anchor, card, pid = self._anchor, _card(entry), entry.signal.fields.get("pid")
        causes = {self._root.signal.cause, entry.signal.cause}
        if not anchor.counts and not entry.counts and anchor.signal.cause != entry.signal.cause:
            return False
        apart = entry.seconds_after(anchor)
        if causes <= {*PROCESS_CAUSES, None}:
            if pid and pid == self._pid:
                return apart <= CASCADE_S
            if "program_fault" not in causes:
                return apart <= ONE_SHORTAGE_S
            return apart <= ONE_CRASH_S and not (pid and self._pid) and (not card or self._card in (None, card))
        if card and self._card and card != self._card:
            return "nvlink_error" in causes and apart <= CASCADE_S
        had_died = self._root.counts and self._root.signal.cause in PROCESS_CAUSES and not (pid and pid == self._pid)
        return apart <= (ONE_ONSET_S if had_died and entry.counts else CASCADE_S)


def card_at_fault(cause: str | None, fields: Mapping[str, str]) -> str | None:
    """A PCIe error names the port that reports it, and the driver's set-up is the host's, whichever card shows it."""
    return None if cause in ("pcie_error", "driver_setup") else fields.get("pci")


def _card(entry: RankedLine) -> str | None:
    return card_at_fault(entry.signal.cause, entry.signal.fields)
