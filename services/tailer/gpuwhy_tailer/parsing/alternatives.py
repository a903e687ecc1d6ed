"""Tries many expressions at one place in a line. Asking each in turn took most of the time of reading a line."""

import re

_NAMED_GROUP = re.compile(r"\(\?P<\w+>")


class Alternatives:
    """Like `a|b|c`, but each may use the same names for its groups. They have no groups without a name."""

    def __init__(self, *patterns: str) -> None:
        self._each = [re.compile(pattern) for pattern in patterns]
        self._which = re.compile("|".join(f"(?:{_NAMED_GROUP.sub('(?:', pattern)})()" for pattern in patterns))

    def match(self, text: str, position: int) -> re.Match[str] | None:
        found = self._which.match(text, position)
        return self._each[found.lastindex - 1].match(text, position) if found and found.lastindex else None
