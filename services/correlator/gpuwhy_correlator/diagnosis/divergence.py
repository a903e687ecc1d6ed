"""A loss or a gradient norm that turns NaN and stays so. The job runs on, and all it does from there is lost."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpuwhy_correlator.diagnosis.drafts import Episode, Stream, episode_of
from gpuwhy_correlator.diagnosis.job_log import FOLLOWING_LINES
from gpuwhy_correlator.diagnosis.progress import position
from gpuwhy_correlator.diagnosis.ranking import Outcome, RankedLine, Weight
from gpuwhy_schemas.incidents import Evidence
from gpuwhy_schemas.logs import LINES_AFTER, LINES_BEFORE, REDRAWN, Line, finite_report

LOSS_REPORTS = 3
"""One or two bad batches may be skipped."""
NORM_REPORTS = 8
"""Loss scaling skips a step and halves its scale at each overflow, and may need a few in a row."""
FIRST_NORM_REPORTS = 40
"""At the start it comes down from as much as 2**32."""

_SPEAKS_OF_A_RANK = re.compile(r"(?i)rank\W{0,2}\d")


@dataclass
class _Run:
    """Reports of one quantity, none of them finite."""

    indexes: list[int]
    was_finite: bool


def _quantity(line: Line) -> str | None:
    return line.fields.get("not_finite")


def _last_runs(lines: list[Line]) -> Iterator[_Run]:
    for name in sorted(set(filter(None, map(_quantity, lines)))):
        finite, run = re.compile(finite_report(name)), _Run([], False)
        for index, line in enumerate(lines):
            if _quantity(line) == name and line.repeats is None:
                # Ordinary lines that nobody kept may have had finite values.
                far = run.indexes and line.number - lines[run.indexes[-1]].number > LINES_BEFORE + LINES_AFTER
                if far and not _has_repeats(lines[run.indexes[-1] : index]):
                    run = _Run([], run.was_finite)
                run.indexes.append(index)
            elif line.means == "job_start":
                yield run
                run = _Run([], False)
            elif _quantity(line) != name and finite.search(line.message):
                run = _Run([], True)
        yield run


def _has_repeats(lines: list[Line]) -> bool:
    return any(line.repeats is not None for line in lines)


def _lasts(run: _Run, lines: list[Line]) -> bool:
    own = [lines[index] for index in run.indexes]
    # Every rank may report the same step. Many programs give only the epoch, and those lines all count.
    is_ranked = any(_SPEAKS_OF_A_RANK.search(line.text) for line in own)
    steps = {position(line.text) for line in own}
    reports = len(steps) if is_ranked or (len(steps) < len(own) and _has_steps(own)) else len(own)
    reports += max(map(_steps_redrawn, own))
    if "loss" in (_quantity(own[0]) or "").lower():
        return reports >= LOSS_REPORTS
    return reports >= (NORM_REPORTS if run.was_finite else FIRST_NORM_REPORTS)


def _steps_redrawn(line: Line) -> int:
    """How far a progress bar went after it first showed the value. A count that fell began again with a new epoch."""
    if REDRAWN not in line.text:
        return 0
    first, last, *_ = map(position, line.text.split(REDRAWN))
    return max((now - then if now >= then else now for then, now in zip(first, last, strict=False)), default=0)


def _has_steps(lines: list[Line]) -> bool:
    return bool(re.search(r"(?i)\b(?:step|iter(?:ation)?|batch)\W{1,3}\d", lines[0].text))


def with_divergence(stream: Stream, lines: list[Line], episodes: list[Episode]) -> tuple[list[Episode], int | None]:
    """One writer's episodes with this one added, and the line from which it may still change."""
    runs = [run for run in _last_runs(lines) if run.indexes and lines[run.indexes[0]].number >= stream.open_from]
    open_from = min((lines[run.indexes[0]].number for run in runs), default=None)
    if not (run := min((run for run in runs if _lasts(run, lines)), key=lambda run: run.indexes[0], default=None)):
        return episodes, open_from
    group = [
        RankedLine(index, lines[index], signal.model_copy(update={"role": "cause", "depth": Weight.EXCEPTION // 10}))
        for index in run.indexes
        if (signal := lines[index].signal)
    ]
    episode = episode_of(stream, lines, group, Outcome(group[0], lost=True), kernel=False)
    episode.died, episode.counted = True, None
    episode.draft.culprits = []  # One all-reduce spreads it to every rank.
    text = f"It was never finite again, up to its last report in line {episode.last_line}."
    episode.draft.evidence = [Evidence(kind="supports", text=text)]
    # An assertion that the NaN trips is no failure of its own.
    following = [
        each
        for each in episodes
        if each.draft.cause in ("program_error", "program_fault")
        and episode.first_line < each.first_line <= episode.last_line + FOLLOWING_LINES
    ]
    episode.draft.story += [line for each in following for line in each.draft.story]
    episode.last_line = max(each.last_line for each in (episode, *following))
    return [episode, *(each for each in episodes if each not in following)], open_from
