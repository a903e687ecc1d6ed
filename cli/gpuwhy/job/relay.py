"""Carries one of the job's outputs to where it was meant to go."""

import fcntl
import os
import select
import stat
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpuwhy.job.terminal import JobTerminal

POLL_S = 0.2
GATHER_S, GATHERED_BYTES = 0.005, 60_000
"""After a read of less than any pipe holds, more may gather. Waking us at each write would slow the job."""
PIPE_BYTES = 1 << 20
"""The most that a pipe holds. What comes beyond it after the job's end is from children that outlive the job."""
HELD_BYTES = 64 << 20
"""Output that waits for room on a full disk: hours of an ordinary log."""
LAST_TRY_S = 3
"""How long a full disk is waited for once the job has ended."""


def can_relay(descriptor: int) -> bool:
    """Anything else, such as a closed descriptor or a device, is left to the job, which then gets its errors."""
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        return False
    status = os.fstat(descriptor)
    if stat.S_ISCHR(status.st_mode):
        return os.isatty(descriptor) or status.st_rdev == Path(os.devnull).stat().st_rdev
    watch = select.poll()
    watch.register(descriptor, 0)
    return not stat.S_ISBLK(status.st_mode) and not watch.poll(0)  # Its reader may have left already.


class Relay:
    def __init__(self, target: int, keep: Callable[[bytes], None]) -> None:
        self.reader_left = False
        self.lost_bytes = 0
        self.write_error = ""
        self._target, self._keep = os.dup(target), keep
        self._to_file = stat.S_ISREG(os.fstat(target).st_mode)
        self._held = bytearray()
        self.terminal = JobTerminal(self._target) if os.isatty(target) else None
        self._source, self.job_end = (self.terminal.ours, self.terminal.its) if self.terminal else os.pipe()
        with suppress(OSError):  # With the usual 64 kB, a job that prints much would wait while we diagnose.
            fcntl.fcntl(self._source, fcntl.F_SETPIPE_SZ, PIPE_BYTES)

    def copy(self, job: subprocess.Popen[bytes]) -> None:
        os.close(self.job_end)
        still_open = self._copy_while_running(job)
        deadline = time.monotonic() + LAST_TRY_S
        while self._to_file and self._held and (job.poll() is None or time.monotonic() < deadline):
            time.sleep(POLL_S)
            self._write()
        self.lost_bytes += len(self._held) if self._to_file else 0
        if still_open:  # Children that outlive the job hold its output, and would die of a closed pipe.
            subprocess.Popen(
                ["cat"], stdin=self._source, stdout=self._target, stderr=subprocess.DEVNULL, start_new_session=True
            )
        self.terminal = None
        os.close(self._source)
        os.close(self._target)

    def _copy_while_running(self, job: subprocess.Popen[bytes]) -> bool:
        """False at the end of the output, or when its reader has left, which the job then notices as usual."""
        watch = select.poll()
        watch.register(self._source, select.POLLIN)
        watch.register(self._target, 0)  # Errors and hang-ups are always reported.
        bytes_left = PIPE_BYTES
        while bytes_left > 0:
            ended = job.poll() is not None
            ready = dict(watch.poll(0 if ended else POLL_S * 1000))
            if self.terminal:
                self.terminal.copy_modes()
            if self._source in ready:
                if not (data := self._read()):
                    return False
                self._keep(data)
                bytes_left -= len(data) if ended else 0
                if len(self._held) < HELD_BYTES:
                    self._held += data
                else:
                    self.lost_bytes += len(data)
            if self._target in ready or not self._write():
                self.reader_left = not self.terminal
                return False
            if ended and not ready:
                break
            if self._source in ready and len(data) < GATHERED_BYTES and not (ended or self.terminal):
                time.sleep(GATHER_S)
        return True

    def _read(self) -> bytes:
        with suppress(OSError):  # A terminal's output ends with an error.
            return os.read(self._source, PIPE_BYTES)
        return b""

    def _write(self) -> bool:
        """False if it can never be written. A file may have room again, so its output is held for later."""
        while self._held:
            try:
                del self._held[: os.write(self._target, self._held)]
            except BlockingIOError:
                room = select.poll()
                room.register(self._target, select.POLLOUT)
                room.poll()
            except OSError as problem:
                self.write_error = problem.strerror or str(problem)
                return self._to_file
        return True
