"""One input of `explain`, as the readers get it."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

HEAD_BYTES = 64 << 10
FIRST_LINE_BYTES = 200
COPY_BYTES = 1 << 20
MOST_FILES = 10_000


class Unreadable(Exception):
    """Why a file is left out. It completes the sentence "FILE is ..."."""


@dataclass
class Input:
    name: str
    path: Path
    """Its content as plain UTF-8: the file itself, or a temporary copy."""
    modified: float
    format: str | None = None
    """What it was, if it had to be turned into a log."""

    @property
    def head(self) -> bytes:
        """Read each time, since the heads of 10,000 files would take 640 MB."""
        with self.path.open("rb", buffering=0) as file:
            return file.read(HEAD_BYTES)

    @cached_property
    def first_line(self) -> bytes:
        return self.head[:FIRST_LINE_BYTES].partition(b"\n")[0]


def written_out(blocks: Iterable[bytes], folder: Path) -> Path:
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as copy:
        copy.writelines(blocks)
    return Path(copy.name)
