"""Finds the files of a folder that may be logs, through hidden folders and links, each once."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from gpuwhy import Refusal
from gpuwhy.inputs.files import MOST_FILES
from gpuwhy.inputs.not_logs import why_not_folder, why_not_name


class Folders:
    def __init__(self, skipped: dict[str, str]) -> None:
        self._skipped = skipped
        self._seen: set[tuple[Path, str]] = set()
        self._real_folder = cache(Path.resolve)

    def is_new(self, path: Path) -> bool:
        path = path.resolve() if path.is_symlink() or path.name in ("", "..") else path
        is_new = (real := (self._real_folder(path.parent), path.name)) not in self._seen
        self._seen.add(real)
        return is_new

    def files(self, top: Path) -> list[Path]:
        """Links come last, so that a file goes by its own name and not by one such as `latest`."""
        links: list[Path] = []
        if len(found := list(islice(self._walk(top, top, links), MOST_FILES + 1))) > MOST_FILES:
            raise Refusal(f"{top} has more than {MOST_FILES:,} files. Name the failed job's logs.")
        while links:
            link, room, further = links.pop(0), MOST_FILES - len(found), list[Path]()
            if not link.exists():
                self._skipped[str(link)] = "a broken link"
            elif top.resolve().is_relative_to(link.resolve()):
                self._skipped[str(link)] = "a link that leads back here"
            elif len(linked := list(islice(self._walk(link, top, further), room + 1))) > room:
                self._skipped[str(link)] = f"a link to more files than the {MOST_FILES:,} that can be read"
            else:
                found += linked
                links += further
        return sorted(found)

    def _walk(self, path: Path, top: Path, links: list[Path]) -> Iterator[Path]:
        try:
            if not path.is_dir():
                reason = why_not_name(path.relative_to(top)) if path.is_file() else "a pipe, a socket or a device"
                if not reason and self.is_new(path):
                    yield path
            elif not (reason := why_not_folder(path.name) if path != top else None) and self.is_new(path):
                for child in sorted(path.iterdir()):
                    if child.is_symlink():
                        links.append(child)
                    else:
                        yield from self._walk(child, top, links)
        except OSError as problem:
            reason = f"unreadable: {problem.strerror}"
        if reason:
            self._skipped[str(path)] = reason
