"""Log lines, and what a signature says about one."""

import re
from typing import Literal

from pydantic import Field

from gpuwhy_schemas.causes import Cause
from gpuwhy_schemas.jobs import Job
from gpuwhy_schemas.model import Model

Role = Literal["cause", "warning", "wrapper", "consequence", "harmless", "cancel", "fact"]
Level = Literal["info", "warning", "error"]
Meaning = Literal[
    "job_start",
    "job_size",
    "banner",
    "illegal_access",
    "stop_request",
    "no_gpu",
    "process_crash",
    "boot_marker",
    "kernel_start",
    "shutdown",
    "sudden_stop",
    "explained_stop",
    "service_start",
    "dcgm_error",
]

OWN_LINE = "[gpuwhy] "
"""Starts each line that gpuwhy adds to a job's output. A verdict quotes errors and steps, which count only once."""

# What the tailer always sends around a signal. A verdict rests on these lines alone, so no limit can change it.
LINES_BEFORE = 60
LINES_AFTER = 40
FRAME = r'File "|│|\bin <|-> \d+ '
"""A line of a traceback. `LINES_AFTER` counts from the last of them."""
COMPLAINT_WORD = re.compile(
    r"(?i)\b(?:errors?|fail(?:s|ed|ure)?|fatal|cannot|can't|could ?n[o']t|unable to|invalid|not found|no such"
    r"|unsupported|not supported|unknown|denied|corrupt\w*|mismatch\w*|incompatible|exceed(?:s|ed)|abort(?:s|ed|ing)"
    r"|too (?:large|small|long|many|big)|requires|must (?:be|have|match)|missing|does not exist|not enough"
    r"|insufficient)\b|\bno module named|\bexpected\b.{1,120}\bbut (?:got|found)"
)
"""If a log falls silent on one of these, its last lines are sent too."""
RANK_FIELDS = frozenset({"sequence", "enqueued", "waited_ms", "peer_gone"})
"""A signal with one of these says where one rank stood. It is sent even if its surroundings are left out."""
REDRAWN = " [...] "
"""Stands between those drawings of one progress bar that its line keeps."""


def finite_report(quantity: str) -> str:
    """An expression for a report of this quantity, such as `loss`, that has a finite value."""
    name = re.escape(quantity)
    # The name comes first, so that a long line is searched for it quickly.
    alone = rf"{name}(?<![\w/]{name})(?<!val {name})(?<!eval {name})"
    return rf"""{alone}['"]?[ \t]*(?:[:=(]|is)?[ \t]*(?:tensor\()?['"]?-?\.?\d"""


class Signal(Model):
    """What a line means. docs/signatures.md explains each field."""

    signature: str
    role: Role
    cause: Cause | None = None
    depth: int = Field(default=4, ge=1, le=5, description="Of two causes in one crash, the deeper is the root")
    fatal: bool = Field(default=False, description="Work is lost, whatever the log says next")
    ambiguous: bool = Field(default=False, description="Telemetry may name a deeper cause")
    kernel: bool = Field(default=False, description="The kernel or the driver says this, not a job")
    weak: bool = Field(default=False, description="It counts only near another signal, or at the end of the output")
    means: Meaning | None = Field(default=None, description="An event that the diagnosis knows by name")
    title: str = ""
    advice: list[str] = []
    fields: dict[str, str] = {}

    @property
    def wakes(self) -> bool:
        """Whether its line is sent with its surroundings."""
        return not self.weak and self.role != "harmless"


class Line(Model):
    number: int = Field(description="Counted from 1 in its stream; lines between two numbers were left out")
    time: float | None = Field(default=None, description="Unix seconds")
    uptime_s: float | None = Field(default=None, description="The kernel's own clock")
    text: str = Field(description="The line without terminal escapes, and with secrets masked")
    message_at: int = Field(default=0, description="Where in `text` the prefixes end")
    host: str | None = Field(default=None, description="The host that its prefix names")
    writer: str | None = Field(default=None, description="The program or container that its prefix names")
    pid: int | None = None
    level: Level | None = None
    signal: Signal | None = None
    count: int = Field(default=1, description="Above 1, it also stands for lines like it that were left out")
    repeats: int | None = Field(
        default=None, description="Its surroundings were left out, being like those of the line with this number"
    )

    @property
    def message(self) -> str:
        return self.text[self.message_at :]

    @property
    def means(self) -> Meaning | None:
        return self.signal.means if self.signal else None

    @property
    def fields(self) -> dict[str, str]:
        return self.signal.fields if self.signal else {}


class Excerpt(Model):
    """Lines worth keeping from one stream, in order."""

    kind: Literal["excerpt"] = "excerpt"
    source: str = Field(description="The name a person knows: a path, `kernel`, a unit or a container")
    stream: str = Field(description="Identifies one numbering of lines; a rotated file starts a new stream")
    lines: list[Line]
    ambient: bool = Field(default=False, description="Nobody asked for this log, so only GPU and host trouble counts")
    historic: bool = Field(default=False, description="Written before the recorder first started")
    at_end: bool = Field(default=False, description="The output ended or fell silent after these lines")
    end_line: int | None = Field(default=None, description="With `at_end`, the number of the stream's last line")
    end_time: float | None = Field(default=None, description="And about when that was written, in Unix seconds")
    job: Job | None = None
    like: str | None = Field(
        default=None, description="A saved log that ends as this stream does. Its first signal names its rank"
    )
