"""Reads a saved log to its end, through the same excerpter as a followed one."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from gpuwhy_schemas.logs import Excerpt
from gpuwhy_tailer.excerpts import Block, Excerpter
from gpuwhy_tailer.outlines import Outline, outline, waking_hits
from gpuwhy_tailer.parsing import container_logs, journal_dumps
from gpuwhy_tailer.parsing.lines import Origin
from gpuwhy_tailer.signatures.catalogue import Catalogue

BLOCK_BYTES = 2 << 20
"""Small enough to stay in a core's cache from reading to counting."""
_THREADS = min(8, os.cpu_count() or 1)


def _lines_at(path: Path, offset: int) -> bytes:
    """The lines that start in one block. Any thread can find them, with no word from its neighbours."""
    with path.open("rb") as file:

        def next_line(at: int) -> int:
            file.seek(at)
            return at and at + len(file.readline(BLOCK_BYTES))

        end = next_line(offset + BLOCK_BYTES)
        return file.read(end - file.seek(next_line(offset)))


class SavedLog:
    def __init__(self, path: Path, head: bytes, catalogue: Catalogue) -> None:
        self._path, self.catalogue = path, catalogue
        self._plain: Callable[[bytes], bytes] = lambda block: block
        self.format = "nvidia-bug-report" if b"Start of NVIDIA bug report" in head[:2000] else "log"
        self.lines = 0
        if container_logs.is_container_log(head):
            self.format, self._plain = "container log", container_logs.decode
        elif journal_dumps.is_dump(head):
            self.format = "journal"
        elif b"\r" in head and b"\n" not in head:
            self._plain = lambda block: block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def excerpts(self, name: str, origin: Origin, *, brief: bool = False) -> Iterator[list[Excerpt]]:
        """A list, mostly empty, for about each `BLOCK_BYTES` of the file."""
        excerpter = Excerpter(self.catalogue, name, name, ambient=self.format == "nvidia-bug-report", brief=brief)
        yield from (excerpter.take(block, origin) for block in self._counted_blocks())
        yield excerpter.pause(ended=True)

    def outline(self, origin: Origin) -> Outline | None:
        """None unless its signals stand near its end."""
        last = None
        for block in self._counted_blocks():
            if last and waking_hits(last, self.catalogue):
                return None
            last = block
        return outline(last, self.lines - last.lines, origin, self.catalogue) if last else None

    def last_lines(self, size: int) -> list[bytes]:
        """The whole lines in about the last `size` bytes, as `excerpts` numbers them."""
        with self._path.open("rb") as file:
            if self.format == "journal":
                data = b"".join(deque(journal_dumps.as_text(file), maxlen=2))
            else:
                if file.seek(max(0, self._path.stat().st_size - size)):
                    file.readline()
                data = self._plain(file.read())
        return data.removesuffix(b"\n").split(b"\n")

    def _counted_blocks(self) -> Iterator[Block]:
        self.lines = 0
        for block in filter(None, self._journal_blocks() if self.format == "journal" else self._blocks()):
            self.lines += block.lines
            yield block

    def _journal_blocks(self) -> Iterator[Block]:
        with self._path.open("rb") as dump:
            yield from (Block.scan(text, self.catalogue) for text in journal_dumps.as_text(dump))

    def _scan(self, lines: bytes) -> Block | None:
        data = self._plain(lines)
        return Block.scan(data, self.catalogue) if data else None

    def _blocks(self) -> Iterator[Block | None]:
        offsets = range(0, self._path.stat().st_size, BLOCK_BYTES)
        if len(offsets) == 1:
            yield self._scan(self._path.read_bytes())
            return
        with ThreadPoolExecutor(_THREADS) as threads:
            ahead: deque[Future[Block | None]] = deque()
            for offset in offsets:
                ahead.append(threads.submit(lambda at: self._scan(_lines_at(self._path, at)), offset))
                if len(ahead) > 2 * _THREADS:
                    yield ahead.popleft().result()
            yield from (each.result() for each in ahead)
