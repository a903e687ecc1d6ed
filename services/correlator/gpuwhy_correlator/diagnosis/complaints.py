"""How much a line that no signature knows looks like a failure."""

import re

from gpuwhy_correlator.diagnosis.line_model import failure_chance
from gpuwhy_schemas.logs import COMPLAINT_WORD, Line

FAINT = 0.1
"""From this chance on, a line is worth showing."""
PLAIN = 0.3
"""It can be the root line of a failure that something else shows."""
SURE = 0.85
"""It can show by itself that there was a failure."""

_VARYING = re.compile(r"0x[0-9a-f]+|\d+")
_COUNTS_ERRORS = re.compile(
    r"(?i)\b(?:0|no|without) (?:errors?|fail)"
    r"|(?:error|fail)\w*\W{0,3}(?:(?:rate|count|calls|total)\W+)?(?:\d+\.\d|0\b|none|false)"
    r"|\b(?:code|status)\W{1,3}0\b(?!\.)"
)


def shape(message: str) -> str:
    return _VARYING.sub("", message).strip()


def complaint(line: Line) -> float:
    """From 0 to 1. The model has met few of the ways to complain, so a plain word for it sets a floor."""
    chance = failure_chance(line.message, line.level)
    if line.level == "error":
        return max(PLAIN, chance)
    if _COUNTS_ERRORS.search(line.message):
        return 0
    return max(PLAIN, chance) if line.level is None and COMPLAINT_WORD.search(line.message) else chance
