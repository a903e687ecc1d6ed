"""Peels what loggers, launchers and the journal put before a message, in any order and any number."""

import re
from dataclasses import dataclass

from gpuwhy_schemas.logs import Level
from gpuwhy_tailer.parsing.alternatives import Alternatives
from gpuwhy_tailer.parsing.stamps import stamp_at

MOST_PIECES = 10
PREFIX_CHARACTERS = 200
"""Enough of a line to read its stamp from."""

_LEVEL = r"(?P<level>TRACE|DEBUG|INFO|NOTICE|WARN(?:ING)?|ERROR|CRITICAL|FATAL)"
_OPENING = re.compile(r" ?(?:\[?(?P<level>[IWEF])(?=\d{3,8} \d\d:)|time=\"?|\[ ?|\()?")
_CLOSING = re.compile(r"(?: +\d+ (?=\S+:\d+\]))?[\])\":]? ?")
_SYSLOG = re.compile(
    rf"(?!{_LEVEL}\b)(?:(?P<host>[A-Za-z0-9][\w.-]*) )?"
    r"(?:(?P<kernel>kernel)|(?P<writer>[\w@./()-]+)\[(?P<pid>\d{1,9})\]): ?"
)
_SYSLOG_WITHOUT_PID = re.compile(rf"(?!{_LEVEL}\b)(?P<host>[A-Za-z0-9][\w.-]*) (?P<writer>[A-Za-z][\w@.-]*): ")
_PIECES = Alternatives(
    r"(?:<\d>|kern *:\w+ *: )?\[ *(?P<uptime>\d{1,9}\.\d{6})\] ?(?:\[ *[TC]\d+\] )?",
    r"\d{1,3},\d+,(?P<microseconds>\d{1,16}),[-c+][^;]*;",
    r"kern *:\w+ *: |\[ *\+\d+\.\d{6}\] | ?(?P<kernel>kernel): ?",
    rf" ?(?:- |\| |level=)?[\[<]? ?{_LEVEL} *[\]>]?(?::[\w.]+:| -| \||:|\b|(?<=\])) ?",
    r" ?\[(?P<level>[IWEF]|trace|debug|info|warn|warning|error|critical)(?:\] ?| (?=\S+:\d+\])|:(?=onnx))",
    r"(?P<level>[IWEF]) (?=\S+:\d+\])",
    r" ?\[?[\w./\\:-]+\.\w{1,3}:\d+(?::\w+)?\] ?|source=\S+ ",
    r"\[(?:rank ?\d+|default\d+|\w+:\d+|\d+|\d+,\d+)\](?:<std\w+>)?: ?",
    r"\([\w .:-]+ pid=\d+[^)]*\) ?",
    rf"(?!{_LEVEL}\b)(?P<writer>[A-Za-z][\w.-]+) +\| ",
    r"(?:std(?:out|err) [FP]| *\d{1,4}:|[a-z][\w-]*\d:|\d+(?:\.\d+){3}:) ",
    r" ?\[[A-Za-z_][\w .=/:-]{0,40}\] ?|- [\w.]+ - |- ",
)
_WARNING = re.compile(r"\s*(?:\S+:\d+: \w*Warning: |\S+ \(\d+\) : warning :|\W{0,4}(?:[\w.-]+: )?(?i:warn(?:ing)?)\b)")
_LEVELS: dict[str, Level] = {"W": "warning", "E": "error", "F": "error", "C": "error"}


@dataclass
class Prefix:
    end: int = 0
    stamp: re.Match[str] | None = None
    uptime_s: float | None = None
    host: str | None = None
    writer: str | None = None
    pid: int | None = None
    level: Level | None = None

    def take(self, piece: re.Match[str]) -> None:
        """The outermost writer and the innermost level count."""
        self.end = piece.end()
        found = piece.groupdict()
        if level := found.get("level"):
            self.level = _LEVELS.get(level[0].upper(), "info")
        if uptime := found.get("uptime") or found.get("microseconds"):
            self.uptime_s = float(uptime) / (1 if "." in uptime else 1e6)
        self.host = self.host or found.get("host")
        self.writer = self.writer or found.get("kernel") or found.get("writer")
        self.pid = self.pid or int(found.get("pid") or 0) or None


def _take_stamp(prefix: Prefix, text: str) -> bool:
    start = prefix.end
    opening = _OPENING.match(text, start)
    if not opening or not (stamp := stamp_at(text, opening.end())):
        return False
    prefix.take(opening)
    prefix.take(_CLOSING.match(text, stamp.end()) or opening)
    if not prefix.stamp or "day" not in prefix.stamp.re.groupindex:
        prefix.stamp = stamp
    if start == opening.end() == 0:
        named_month = "name" in stamp.re.groupindex
        if syslog := _SYSLOG.match(text, prefix.end) or (named_month and _SYSLOG_WITHOUT_PID.match(text, prefix.end)):
            prefix.take(syslog)
    return True


def read_prefix(text: str) -> Prefix:
    prefix = Prefix()
    for _ in range(MOST_PIECES):
        if _take_stamp(prefix, text):
            continue
        if not (piece := _PIECES.match(text, prefix.end)):
            break
        prefix.take(piece)
        if prefix.uptime_s is not None and not prefix.writer and (syslog := _SYSLOG.match(text, prefix.end)):
            prefix.take(syslog)
    if _WARNING.match(text, prefix.end):
        prefix.level = "warning"
    if prefix.uptime_s is not None:
        prefix.writer = prefix.writer or "kernel"
    return prefix
