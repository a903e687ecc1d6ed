"""Turns the files that are not plain UTF-8 text into that, and tells which cannot be."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpuwhy.inputs import notebooks, pasted, record_lists
from gpuwhy.inputs.files import COPY_BYTES, Input, Unreadable, written_out
from gpuwhy_tailer.dumps.reading import is_dump
from gpuwhy_tailer.parsing.encodings import MOST_CONTROLS, wide_encoding
from gpuwhy_tailer.windows.markup import is_evtx

_CONTROL = bytes(set(range(1, 32)) - set(b"\t\n\r\b\x1b"))


class Conversion(NamedTuple):
    format: str | None
    """What `inputs` calls such a file. With None, its text decides."""
    recognise: Callable[[bytes], object]
    """Whether a file that starts so is of this kind."""
    text: Callable[[Input], Iterable[bytes]]
    """Its content as UTF-8. Raises `Unreadable`."""


def _decoded(file: Input) -> Iterator[bytes]:
    with file.path.open(encoding=wide_encoding(file.head), errors="replace", newline="") as text:
        while block := text.read(COPY_BYTES):
            yield block.encode()


# In order: each sees what those before it made of the file. So binary formats come before the encodings.
CONVERSIONS = [
    Conversion(None, wide_encoding, _decoded),
    Conversion("notebook", notebooks.is_notebook, notebooks.outputs),
    Conversion(None, record_lists.is_record_list, record_lists.as_lines),
]


def _check_is_text(head: bytes) -> None:
    if head.startswith(b"LPKSHHRH"):
        raise Unreadable("a binary journal. Pipe it in: journalctl --file FILE | gpuwhy explain -")
    if len(head) - len(head.translate(None, _CONTROL)) > MOST_CONTROLS * len(head):
        raise Unreadable("not a text file")


def check_is_readable(head: bytes) -> None:
    """Raises `Unreadable` for what is not worth unpacking."""
    if not is_dump(head) and not is_evtx(head) and not any(each.recognise(head) for each in CONVERSIONS):
        _check_is_text(head)


def as_text(file: Input, folder: Path) -> Input:
    """Any copy goes into `folder`. Flight-recorder dumps and binary event logs stay as they are."""

    def rewritten(blocks: Iterable[bytes], format: str | None = None) -> Input:
        path = written_out(blocks, folder)
        return replace(file, path=path, format=format or file.format)

    if is_dump(head := file.head) or is_evtx(head):
        return file
    for conversion in CONVERSIONS:
        if conversion.recognise(head):
            file = rewritten(conversion.text(file), conversion.format)
            head = file.head
    _check_is_text(head)
    return rewritten([pasted.cleaned(file)]) if pasted.is_pasted(file, head) else file
