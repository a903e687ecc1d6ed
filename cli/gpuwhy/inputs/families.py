"""The logs of thousands of ranks are alike, so a few of them can answer for the rest."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeVar

from gpuwhy.inputs.files import Input
from gpuwhy_tailer.passages import VARYING

MANY_LOGS = 200
"""Up to so many, looking at each in full takes under a second."""
EXAMPLES = 8

Answer = TypeVar("Answer")


def families(inputs: list[Input]) -> list[list[Input]]:
    """Files whose names and first lines differ only in their numbers. Among few files, each stands alone."""
    if len(inputs) <= MANY_LOGS:
        return [[each] for each in inputs]
    alike = defaultdict(list)
    for each in inputs:
        alike[(each.name.encode() + each.first_line).translate(None, VARYING)].append(each)
    return list(alike.values())


def answers(inputs: list[Input], question: Callable[[Input], Answer | None]) -> Iterator[tuple[Input, Answer]]:
    """The files that have an answer. Where a family's examples have none, the rest of it is not asked."""
    for family in families(inputs):
        examples = [(each, answer) for each in family[:EXAMPLES] if (answer := question(each))]
        yield from examples
        if examples:
            yield from ((each, answer) for each in family[EXAMPLES:] if (answer := question(each)))
