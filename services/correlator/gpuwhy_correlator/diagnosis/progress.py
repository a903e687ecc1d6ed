"""What shows that work is being done, and how far it has come."""

import re

_PROGRESS = re.compile(
    r"(?i)\bloss\b\W{1,4}\d|\d ?(?:it/s|s/it|ms/step|s/step|tokens?/s)|\b(?:epoch|step|iter(?:ation)?|batch)\W{1,3}\d"
    r"|\| 200 \||\" 200\b"
)
_COUNTER = re.compile(r"(?i)\b(?:epoch|step|iter(?:ation)?|batch)\W{1,3}(\d{1,12})|\b(\d{1,12})(?:/\d+ [\[━]|it \[)")
_OUT_OF = re.compile(r"(?<![\d./])(\d{1,12}) ?(?:/| of ) ?(\d{1,12})(?![\d./])")


def is_progress(text: str) -> bool:
    return bool(_PROGRESS.search(text))


def position(text: str) -> tuple[int, ...]:
    """Its epoch and step, or whatever of those it gives. A later line of one run has a greater position."""
    return tuple(int(named or bar) for named, bar in _COUNTER.findall(text))


def is_finished(text: str) -> bool | None:
    """Whether a line of progress has reached the total that it names. None if it names none."""
    counts = [(int(done), int(total)) for done, total in _OUT_OF.findall(text)]
    # Many count from 0.
    return all(done >= total - 1 for done, total in counts) if counts else None
