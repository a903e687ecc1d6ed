"""`gpuwhy pause`: an attached monitor blocks GPU resets, MIG changes and driver unloading."""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from gpuwhy import Refusal
from gpuwhy.configuration import add_data_arguments, load_settings
from gpuwhy.recording import find_data_dir
from gpuwhy.times import up_to_a_day
from gpuwhy_schemas.settings import SYSTEM_DATA_DIR, Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    how = parser.add_mutually_exclusive_group()
    how.add_argument(
        "--for", dest="seconds", type=up_to_a_day, default=600, metavar="TIME", help="how long (default 10m)"
    )
    how.add_argument("--resume", action="store_true", help="end a pause now")
    how.add_argument("command", nargs="*", default=[], metavar="-- COMMAND", help="pause while this command runs")


def run(arguments: argparse.Namespace) -> int:
    from gpuwhy_collector.pause import RELEASE_S, Pause

    folder = _folder(load_settings(arguments), needed=not arguments.command)
    pause = Pause(folder)
    try:
        if arguments.resume:
            pause.set_deadline(0)
            print("The pause lasts until the command it was made for ends." if pause.active() else "Resumed.")
            return 0
        with pause.hold():
            if arguments.command:
                return _call(arguments.command)
            pause.set_deadline(deadline := time.time() + arguments.seconds)
    except TimeoutError:
        raise Refusal(
            f"the driver was not let go within {RELEASE_S} s. Either another `gpuwhy pause` is running a command,"
            " or a call into the driver is stuck, which only a reboot ends."
        ) from None
    except (FileNotFoundError, NotADirectoryError):
        if not arguments.command:
            raise Refusal(f"no collector has recorded into {folder}. Name its folder with --data-dir.") from None
        print("gpuwhy: found no collector to pause, so the command just runs.", file=sys.stderr)
        return _call(arguments.command)
    except OSError as problem:
        # sudo has a PATH of its own, which lacks a user's gpuwhy.
        again = [sys.executable, "-m", "gpuwhy", "pause", "--data-dir", str(folder), *sys.argv[2:]]
        raise Refusal(
            f"cannot pause the collector in {folder}: {problem.strerror}. Run: sudo {shlex.join(again)}"
        ) from None
    until = time.strftime("%H:%M:%S", time.localtime(deadline))
    print(f"The driver is let go until {until}. `gpuwhy pause --resume` ends the pause early.")
    return 0


def _folder(settings: Settings, needed: bool) -> Path:
    """The recorder's. Unless one is `needed`, it may be a folder that is closed to this user or holds nothing."""
    try:
        return find_data_dir(settings)
    except Refusal:
        if needed:
            raise
    # A closed folder may hide a collector, which the command must not run past.
    usual = [] if "data_dir" in settings.model_fields_set else [SYSTEM_DATA_DIR, Path("data").resolve()]
    return next((folder for folder in usual if _may_hold_collector(folder)), settings.data_dir)


def _may_hold_collector(folder: Path) -> bool:
    return folder.is_dir() and (not os.access(folder, os.X_OK) or (folder / "run").is_dir())


def _call(command: list[str]) -> int:
    # Ctrl-C reaches the command too, and the pause must outlast it.
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        status = subprocess.call(command)
    except OSError as problem:
        raise Refusal(f"cannot run {command[0]}: {problem.strerror}") from None
    return status if status >= 0 else 128 - status
