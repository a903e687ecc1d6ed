"""A loss or a gradient norm that turns NaN."""

import pytest

from gpuwhy_schemas.jobs import Job, JobStatus
from gpuwhy_tailer.parsing.lines import Origin
from gpuwhy_tailer.plugin import Chunk
from gpuwhy_tailer.streams import Streams
from rig.diagnosing import NOW, Pipeline, catalogue, explained, training

FORMATS = {
    "plain": "step {0} loss {1}\n",
    "transformers": "{{'loss': 0.0, 'grad_norm': {1}, 'learning_rate': 1e-05, 'epoch': 0.{0}}}\n",
    "megatron": " iteration {0}/ 9000 | lm loss: {1} | loss scale: 1.0 | number of nan iterations:   0 |\n",
    "by epoch": "epoch 1: train_loss={1}\n",
    "bars": "Epoch {0}:  50%|##| 1/2 [00:01, loss=0.5]\rEpoch {0}: 100%|####| 2/2 [00:02, loss={1}]\n",
}


def steps(values, form=FORMATS["plain"]):
    return "".join(form.format(step, value) for step, value in enumerate(values))


@pytest.mark.parametrize("form", FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize("count", [10, 6000])
def test_it_is_one_failure_at_its_first_line(form, count):
    (incident,) = explained(steps([1.5] * 30 + ["inf"] + [1.5] * 69 + ["nan"] * count, form)).incidents
    assert (incident.severity, incident.cause, incident.root_line.line) == ("failure", "program_error", 101)
    assert incident.count == 1


HEALTHY = {
    "one overflow": steps([1.5] * 20 + ["inf"] + [1.5] * 20),
    "the log ends on one": steps([1.5] * 20 + ["nan"]),
    "regular overflows": steps(([1.5] * 150 + ["nan"]) * 40, FORMATS["transformers"]),
    "close overflows": steps(([1.5] * 3 + ["nan"]) * 400, FORMATS["transformers"]),
    "the scale comes down at the start": steps(["nan"] * 17, FORMATS["transformers"]),
    "it recovers": steps([1.5] * 20 + ["nan"] * 300 + [1.5] * 5),
    "every rank reports one step": training(9) + "".join(f"[rank{r}]: step 9 loss nan\n" for r in range(8)),
    "another loss": steps([1.5] * 50, "step {0} loss {1} aux_loss nan val_loss: nan eval loss nan\n"),
    "a bar that was drawn over": steps([1.5] * 9, "Epoch {0}: 1/2 [loss=nan]\rEpoch {0}: 2/2 [loss={1}]\n"),
}


@pytest.mark.parametrize("log", HEALTHY.values(), ids=HEALTHY)
def test_an_overflow_is_routine(log):
    assert explained(log).incidents == []


def test_the_assertion_that_it_trips_is_part_of_it():
    crash = 'Traceback (most recent call last):\n  File "fit.py", line 9, in <module>\nValueError: Input contains NaN\n'
    (incident,) = explained(steps([1.5] * 20 + ["nan"] * 5) + crash).incidents
    assert (incident.root_line.line, incident.story[-1].text) == (21, "ValueError: Input contains NaN")


def test_a_recovery_withdraws_it():
    pipeline = Pipeline()
    pipeline.write(steps([1.5] * 20 + ["nan"] * 5))
    assert len(pipeline.failures) == 1
    pipeline.write(training(5, first=25), at=5)
    assert pipeline.incidents == []


def test_the_job_has_failed_although_it_exits_with_0_much_later():
    pipeline, job = Pipeline(), Job(id="fit", pid=7, start=NOW - 10)
    pipeline.send([JobStatus(job=job, logs=["app.log"])])
    for at, text in enumerate(
        [training(20), *(steps(["nan"] * 900, f"epoch {n} step {{0}} loss {{1}}\n") for n in range(9))]
    ):
        pipeline.write(text, at=at, silence=True)
    pipeline.send([JobStatus(job=job, end=NOW + 600, exit_code=0)])
    assert [(each.root_line.line, each.count) for each in pipeline.failures] == [(21, 1)]
    assert pipeline.database.rows("SELECT outcome, cause, exit_code FROM jobs") == [("failed", "program_error", 0)]


BARS = {
    "tqdm": "\rEpoch 0:  33%|███▎  | {0}/9000 [00:01<00:02, 9.1it/s, loss={1}, val_loss=0.4]",
    "no total": "\r{0}it [00:01, 9.1it/s, loss={1}]",
    "keras": "\r{0}/9000 [==>......] - ETA: 9s - loss: {1} - accuracy: 0.1",
}
CLEARED = "\r" + " " * 70 + "\r"


def followed(log, size):
    """The failures of a log that arrives in pieces of this size."""
    pipeline, streams, data = Pipeline(), Streams(catalogue(), {}), log.encode()
    for at in range(0, len(data), size):
        pipeline.send(streams.take(Chunk("app.log", data[at : at + size], Origin(time=NOW))))
    pipeline.send(streams.end_job("app.log"))
    return pipeline.failures


@pytest.mark.parametrize("form", BARS.values(), ids=BARS)
@pytest.mark.parametrize("count", [5, 3000])
@pytest.mark.parametrize("ending", ["", "\ndone\n", f"{CLEARED}val_loss=0.4\n"])
def test_it_is_found_within_one_bar(form, count, ending):
    log = "starting\n" + steps([1.5] * 30 + ["inf"] + [1.5] * 69 + ["nan"] * count, form) + ending
    first, last = (form.format(step, "nan")[1:] for step in (100, 99 + count))
    for (incident,) in (explained(log).incidents, followed(log, 9001)):
        assert (incident.severity, incident.signature, incident.root_line.line) == ("failure", "not-finite", 2)
        assert incident.root_line.text.startswith(f"{first} [...] {last}")


@pytest.mark.parametrize(
    "bar",
    [
        steps([1.5] * 50 + ["nan"] * 500 + [1.5], BARS["tqdm"]),
        steps([1.5] * 50 + ["nan"] * 2, BARS["tqdm"]),
        steps([1.5, "nan"] * 500, BARS["tqdm"]),
        steps([1.5] * 50, BARS["tqdm"]) + BARS["tqdm"].format(50, "nan") * 9,
        steps(["nan"] * 17, "\r{0}it [00:01, 9.1it/s, loss=1.5, grad_norm={1}]"),
        steps(["nan"] * 50, BARS["tqdm"]) + f"{CLEARED}epoch 0 loss 1.5",
    ],
    ids=["it recovers", "it ends on two", "every other step", "one step redrawn", "the scale comes down", "a summary"],
)
def test_an_overflow_within_one_bar_is_routine(bar):
    assert explained(f"starting\n{bar}\n").incidents == followed(f"starting\n{bar}\n", 9001) == []
