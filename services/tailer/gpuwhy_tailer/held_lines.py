"""The newest lines of a stream that are in no passage and were not sent. A later signal will want them."""

import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import repeat

from gpuwhy_schemas.logs import COMPLAINT_WORD, LINES_BEFORE
from gpuwhy_tailer.parsing.lines import Origin
from gpuwhy_tailer.passages import VARYING, RawLine

HELD_BYTES = 32_000
ROUTINE_TIMES = 5
"""A line that comes so often, but for its numbers, is the work's routine. So many of them show the work going on."""

_WITHIN_A_WORD = re.compile(r"error|fail|abort|exception|killed")


class HeldLines:
    """In three columns, since a tuple for each line of 10,000 logs would keep the garbage collector busy."""

    def __init__(self) -> None:
        self._numbers: deque[int] = deque(maxlen=LINES_BEFORE)
        self._raws: deque[bytes] = deque(maxlen=LINES_BEFORE)
        self._origins: deque[Origin] = deque(maxlen=LINES_BEFORE)

    def __len__(self) -> int:
        return len(self._raws)

    def __iter__(self) -> Iterator[RawLine]:
        return zip(self._numbers, self._raws, self._origins, strict=True)

    def add(self, raws: Sequence[bytes], last_number: int, origin: Origin) -> None:
        self._numbers.extend(range(last_number - len(raws) + 1, last_number + 1))
        self._raws.extend(raws)
        self._origins.extend(repeat(origin, len(raws)))
        size = sum(map(len, self._raws))
        while size > HELD_BYTES:
            size -= len(self._raws.popleft())
            del self._numbers[0], self._origins[0]

    def take_newest(self, most: int) -> list[RawLine]:
        return [(self._numbers.pop(), self._raws.pop(), self._origins.pop()) for _ in range(min(most, len(self)))][::-1]

    def without_routine(self) -> list[RawLine]:
        """From the first line that is unlike the others."""
        lines, text = list(self), b"\n".join(self._raws)
        if complaint_in(text):
            return lines
        shapes = text.lower().translate(None, VARYING).split(b"\n")
        times = Counter(shapes)
        routine = next((at for at, shape in enumerate(shapes) if times[shape] < ROUTINE_TIMES), len(shapes))
        return lines[max(0, min(routine, len(lines) - ROUTINE_TIMES)) :]


def complaint_in(lines: bytes) -> str:
    """A word that an error would use, or nothing. Lines that differ only in their numbers are read once."""
    text = b"\n".join(set(lines.lower().translate(None, b"0123456789").split(b"\n"))).decode(errors="replace")
    return found[0] if (found := _WITHIN_A_WORD.search(text) or COMPLAINT_WORD.search(text)) else ""
