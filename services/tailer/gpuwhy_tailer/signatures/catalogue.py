"""The signatures: what is known about single lines, and the scan that finds those lines."""

import re
import threading
import tomllib
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import hyperscan
from pydantic import BeforeValidator, ConfigDict, Field, StringConstraints, ValidationError, model_validator

from gpuwhy_schemas.causes import Cause
from gpuwhy_schemas.logs import Meaning, Role, Signal
from gpuwhy_schemas.model import Model
from gpuwhy_schemas.pci import pci_address
from gpuwhy_schemas.xids import xid_signal

BUILT_IN = Path(__file__).parent
_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_FIELD = re.compile(r"\{(\w+)\}")
_COPIED = ("role", "cause", "depth", "fatal", "ambiguous", "kernel", "weak", "means")


class Signature(Model):
    """One entry of a signature file. docs/signatures.md explains each key."""

    model_config = ConfigDict(extra="forbid")

    id: str
    contains: Annotated[list[Annotated[str, StringConstraints(min_length=4)]], _OneOrMore, Field(min_length=1)]
    pattern: str | None = None
    extract: Annotated[list[str], _OneOrMore] = []
    role: Role = "cause"
    cause: Cause | None = None
    depth: int = Field(default=4, ge=1, le=5)
    fatal: bool = False
    ambiguous: bool = False
    kernel: bool = False
    weak: bool = False
    adds_fields: bool = False
    means: Meaning | None = None
    title: str = ""
    advice: Annotated[list[str], _OneOrMore] = []
    example: Annotated[list[str], _OneOrMore] = []

    @model_validator(mode="after")
    def _states_its_cause(self) -> Self:
        if self.role in ("cause", "warning") and not self.cause:
            raise ValueError(f"signature {self.id!r} needs a `cause`")
        return self

    @cached_property
    def expressions(self) -> list[re.Pattern[str]]:
        return [re.compile(pattern) for pattern in (self.pattern or "", *self.extract)]

    @property
    def wakes(self) -> bool:
        """Whether such a line is worth an excerpt. The others are only recognised inside one."""
        return not self.weak and self.role != "harmless"

    @property
    def reports_a_value(self) -> bool:
        """Such as a loss of NaN. Unlike an error, it may no longer be true once a progress bar has drawn over it."""
        return self.role == "fact" and self.cause is not None

    @property
    def is_sought(self) -> bool:
        return self.wakes or self.is_sent_alone

    @property
    def is_sent_alone(self) -> bool:
        """A job's size and its program's banners are stated long before they matter."""
        return self.means in ("job_size", "banner")

    def fields(self, text: str) -> dict[str, str]:
        fields: dict[str, str] = {}
        for expression in self.expressions:
            if match := expression.search(text):
                fields = {name: value for name, value in match.groupdict().items() if value} | fields
        if number := fields.pop("gpuid", None):  # Windows' driver writes the bus and the device as one number.
            fields["pci"] = f"{number[:-2]:0>2}:{number[-2:]:0>2}"
        if "pci" in fields:
            fields["pci"] = pci_address(fields["pci"]) or fields["pci"]
        return fields

    def signal(self, text: str) -> Signal:
        fields = self.fields(text)
        if self.kernel and not self.title and fields.get("xid", "").isdecimal():
            return _xid(fields)

        def filled(sentence: str) -> str:
            return _FIELD.sub(lambda name: fields.get(name[1], "?"), sentence)

        return Signal(
            signature=self.id,
            title=filled(self.title),
            advice=[filled(sentence) for sentence in self.advice if fields.keys() >= set(_FIELD.findall(sentence))],
            fields=fields,
            **{name: getattr(self, name) for name in _COPIED},
        )


def _xid(fields: dict[str, str]) -> Signal:
    signal = xid_signal(int(fields.get("earlier_xid", fields["xid"])))
    signal.fields = fields
    if "earlier_xid" in fields:
        signal.depth = 2  # It names the cause, but that Xid's own line is the better root.
    if "nonfatal" in fields:
        signal.role, signal.fatal = "warning", False
    return signal


def _read(path: Path) -> list[Signature]:
    signatures, where = [], str(path)
    try:
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("signature")
        if not isinstance(entries, list):
            raise ValueError("it has no [[signature]] table")
        for number, entry in enumerate(entries, 1):
            where = f"{path}, entry {number}"
            signatures.append(signature := Signature.model_validate(entry))
            if path.parent != BUILT_IN:
                signature.signal("")  # A bad expression should fail now, not during a crash.
    except ValidationError as invalid:
        problems = (": ".join(map(str, [*each["loc"][:1], each["msg"]])) for each in invalid.errors())
        raise ValueError(f"cannot use the signatures in {where}: {'; '.join(problems)}") from invalid
    except (OSError, ValueError, re.error) as problem:
        raise ValueError(f"cannot use the signatures in {where}: {problem}") from problem
    return signatures


class _Literals:
    """Finds which signatures' literals occur where. Literals compile in milliseconds; expressions would not."""

    def __init__(self, signatures: Iterable[tuple[int, Signature]], flags: int = 0) -> None:
        literals = [(index, literal) for index, signature in signatures for literal in signature.contains]
        self._database = hyperscan.Database()
        self._database.compile(
            expressions=[literal.encode() for _, literal in literals],
            ids=[index for index, _ in literals],
            flags=[flags | hyperscan.HS_FLAG_CASELESS * literal.islower() for _, literal in literals],
            literal=True,
        )
        self._thread = threading.local()

    def scan(self, data: bytes) -> list[tuple[int, int]]:
        if not hasattr(self._thread, "scratch"):
            self._thread.scratch = hyperscan.Scratch(self._database)
        hits: list[tuple[int, int]] = []

        def note(index: int, _start: int, end: int, _flags: int, _context: Any) -> None:
            hits.append((end, index))

        self._database.scan(data, match_event_handler=note, scratch=self._thread.scratch)
        return hits


class Catalogue:
    def __init__(self, extra_files: Sequence[Path] = ()) -> None:
        """Where several signatures fit a line, the first wins: users' files, then ours in name order."""
        files = [*extra_files, *sorted(BUILT_IN.glob("*.toml"))]
        self.signatures = [signature for path in files for signature in _read(path)]
        # Both sets are needed: reporting every weak word of a 4 GB log, such as `error`, would take 4 s more.
        self._sought = _Literals((index, each) for index, each in enumerate(self.signatures) if each.is_sought)
        self._each_once = _Literals(enumerate(self.signatures), hyperscan.HS_FLAG_SINGLEMATCH)

    def scan(self, data: bytes) -> list[tuple[int, int]]:
        """Where a line may be worth an excerpt: (end offset, signature index), in order. Runs without the GIL."""
        return sorted(self._sought.scan(data))

    def first_hits(self, line: bytes) -> list[tuple[int, int]]:
        """Each signature's first hit. Reporting every one would take half a minute for 50 MB of one error."""
        return self._each_once.scan(line)

    def match(self, text: str) -> Signature | None:
        return _winner(self._candidates(text), text)

    def signal(self, text: str) -> Signal | None:
        """That of the signature which wins the line, with what others add to its fields."""
        candidates = self._candidates(text)
        if not (candidates and (winner := _winner(candidates, text))):
            return None
        signal = winner.signal(text)
        for each in candidates:
            if each.adds_fields and each.expressions[0].search(text):
                signal.fields = each.fields(text) | signal.fields
        return signal

    def _candidates(self, text: str) -> list[Signature]:
        return [self.signatures[index] for index in sorted(i for _, i in self.first_hits(text.encode()))]


def _winner(candidates: list[Signature], text: str) -> Signature | None:
    return next((each for each in candidates if not each.adds_fields and each.expressions[0].search(text)), None)
