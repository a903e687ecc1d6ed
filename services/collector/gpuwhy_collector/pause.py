"""How `gpuwhy pause` and the collector agree on who has the driver. Files work across containers and restarts.

Every process that has NVML open holds `run/driver.lock` shared, so whoever holds it exclusively knows that none is
left. The modification time of `run/pause` says until when the collector must stay away.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

RELEASE_S = 20


def _take(lock: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(lock, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Pause:
    def __init__(self, data_dir: Path) -> None:
        self._lock = data_dir / "run/driver.lock"
        self._request = data_dir / "run/pause"

    def prepare(self) -> None:
        self._lock.parent.mkdir(parents=True, exist_ok=True)
        self._lock.open("a").close()
        if not self._request.exists():
            self._request.touch()
            self.set_deadline(0)  # Or a clock that steps back would start a pause.

    def deadline(self) -> float:
        """A reboot ends a pause."""
        request = self._request.stat()
        booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        return request.st_mtime if request.st_ctime > booted else 0

    def requested(self) -> bool:
        return self.deadline() >= time.time()

    def set_deadline(self, deadline: float) -> None:
        os.utime(self._request, (deadline, deadline))

    @contextmanager
    def lease(self) -> Iterator[IO[bytes] | None]:
        """Leave to open NVML, or None during a pause. It lasts as long as any process has the file open."""
        with self._lock.open("rb", buffering=0) as lock:
            yield lock if _take(lock, fcntl.LOCK_SH) and not self.requested() else None

    def active(self) -> bool:
        with self.lease() as lease:
            return lease is None

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Wait until the driver is let go, and keep it so. Raises TimeoutError if it is not."""
        with self._lock.open("rb") as lock:
            earlier = self.deadline()
            self.set_deadline(max(earlier, time.time() + RELEASE_S))
            try:
                give_up = time.monotonic() + RELEASE_S
                while not _take(lock, fcntl.LOCK_EX):
                    if time.monotonic() > give_up:
                        raise TimeoutError
                    time.sleep(0.05)
            finally:
                self.set_deadline(earlier)
            yield
