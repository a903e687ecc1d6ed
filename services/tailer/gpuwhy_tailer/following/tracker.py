"""Matches the files that are there now with the cursors that we have, by content and not by name."""

import os
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from gpuwhy_schemas.text import encodable
from gpuwhy_tailer.following.cursor import Cursor, inode, opened
from gpuwhy_tailer.following.globs import Group
from gpuwhy_tailer.following.log_file import LogFile
from gpuwhy_tailer.following.rotation import Folder, may_be_copy, unrotated
from gpuwhy_tailer.plugin import Chunk, Context, Item, gap

MOST_DORMANT = 1000
LIVE_S = 5
"""A new file that was written so recently is being written now, so its lines get the time of their reading."""


class _Found(NamedTuple):
    path: str
    group: str
    status: os.stat_result


class Tracker:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._swept = False
        self._files = {saved["inode"]: LogFile(Cursor(**saved)) for saved in context.positions.values()}
        # Our own output quotes the failures that we find.
        self._own_output = {inode(os.fstat(descriptor)) for descriptor in (1, 2)}
        self.groups: dict[str, Group] = {}
        self.by_path: dict[str, LogFile] = {}
        self.due: OrderedDict[LogFile, None] = OrderedDict()
        self.unreadable: dict[str, OSError] = {}

    def sweep(self, groups: dict[str, Group]) -> list[Item]:
        """Look at every file, and queue those with news. The result moves checkpoints and ends streams."""
        self.groups = groups
        self.unreadable = {path: PermissionError() for group in groups.values() for path in group.denied}
        found: dict[str, _Found] = {}
        for name, group in groups.items():
            for path in group.files:
                if (status := self._look(path)) and inode(status) not in self._own_output:
                    found.setdefault(inode(status), _Found(path, name, status))
        folder_of = cache(Folder)
        items = [*self._recognise(found, lambda file: folder_of(file.cursor.path.rpartition("/")[0] or "/"))]
        self.by_path = {file.cursor.path: file for file in self._files.values() if file.cursor.group in groups}
        items += self._admit(found)
        self._swept = True
        return items

    def _look(self, path: str) -> os.stat_result | None:
        # Opening makes NFS ask the server, where stat would answer from a cache that is up to a minute old.
        try:
            with opened(path) as descriptor:
                return os.fstat(descriptor)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as problem:
            self.unreadable[path] = problem
        return None

    def _recognise(self, found: dict[str, _Found], beside: Callable[[LogFile], Folder]) -> Iterator[Item]:
        lost: list[LogFile] = []
        dormant: list[LogFile] = []
        unread: list[LogFile] = []
        for key, file in self._files.items():
            cursor, here = file.cursor, found.get(key)
            if here and here[:2] != (cursor.path, cursor.group) and cursor.fits_at(here.path):
                cursor.path, cursor.group = here[:2]
                yield file.checkpoint()
            if cursor.group not in self.groups:
                (lost if here else dormant).append(file)
                continue
            status = here.status if here and here.path == cursor.path else self._look(cursor.path)
            if not status and cursor.path in self.unreadable:
                continue
            if not status or inode(status) != key or (file.has_news(status) and not cursor.fits_at(cursor.path)):
                lost.append(file)
            elif file.has_news(status):
                self._queue(file, status)
                if not (cursor.offset and self._swept) and status.st_mtime > cursor.modified:
                    unread.append(file)  # A truncation may have left no trace but the copy.
        for file in lost + unread:
            if file.cursor.group in self.groups:
                for path in beside(file).missed(file.cursor):
                    status = beside(file).files[path]
                    found.setdefault(inode(status), _Found(path, file.cursor.group, status))
        for file in lost:
            del self._files[file.cursor.inode]
        for file in lost:
            yield from self._relocate(file, beside(file))
        yield from self._set_aside(dormant)

    def _relocate(self, file: LogFile, folder: Folder) -> Iterator[Item]:
        cursor = file.cursor
        copies = [folder.by_inode[key] for key in file.copies if key in folder.by_inode and cursor.offset]
        for path in folder.successors(cursor) + copies if cursor.group in self.groups else []:
            status = folder.files[path]
            if inode(status) in self._files or (path == cursor.path and inode(status) == cursor.inode):
                continue
            if path in copies and 0 < status.st_size < cursor.offset:
                cursor.skip_to_end(path)  # We read what was written between the copying and the truncation.
            if cursor.fits_at(path):
                file.close()
                cursor.path, cursor.inode = path, inode(status)
                self._files[cursor.inode] = file
                self._queue(file, status)
                yield file.checkpoint()
                return
        if cursor.group in self.groups and file.outlives_its_path():
            self._files[cursor.inode], self.due[file] = file, None
            return
        self.due.pop(file, None)
        if file.behind:
            reason = "it was deleted or truncated before it had been read"
            yield gap(encodable(cursor.path), reason, cursor.modified, time.time())
        yield file.end()

    def _set_aside(self, dormant: list[LogFile]) -> Iterator[Item]:
        """A file that is not wanted now keeps its cursor, so that it is not read twice if it is wanted again."""
        for file in dormant:
            file.close()
            file.backlog_until = None
            self.due.pop(file, None)
        for file in sorted(dormant, key=lambda file: file.cursor.modified)[:-MOST_DORMANT]:
            yield self._files.pop(file.cursor.inode).end()

    def _admit(self, found: dict[str, _Found]) -> Iterator[Item]:
        for file in self.by_path.values():
            file.copies.clear()
        new = [here for key, here in found.items() if key not in self._files]
        positions: dict[str, Any] = {}
        for path, group, status in sorted(new, key=lambda here: len(here.path)):  # Originals before their copies.
            original = self.by_path.get(unrotated(path))
            if original and original.cursor.path != path and may_be_copy(path, original.cursor):
                original.copies.add(inode(status))
                continue
            historic = status.st_mtime < self._context.first_start or (self._context.first_run and not self._swept)
            cursor = Cursor(group, path, inode(status), modified=status.st_mtime)
            cursor.historic_until = status.st_size if historic else 0
            file = self._files[cursor.inode] = self.by_path[path] = LogFile(cursor)
            self._queue(file, status)
            positions |= file.checkpoint().positions
        if positions:
            yield Chunk("", positions=positions)

    def _queue(self, file: LogFile, status: os.stat_result) -> None:
        if file.backlog_until is None:
            # A job is noticed only once it uses a GPU, and by then its log has a past.
            live = self._swept and status.st_mtime > time.time() - LIVE_S and not self.groups[file.cursor.group].job
            file.backlog_until = 0 if live else status.st_size
        self.due[file] = None
