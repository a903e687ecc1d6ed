"""`explain` on archives, folders, notebooks, JSON lines and pasted text."""

import gzip
import html
import io
import json
import lzma
import os
import tarfile
import zipfile

import pytest

import gpuwhy
from gpuwhy.inputs import archives, folders, opening
from rig.diagnosing import Pipeline, training

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.00 GiB."
TRACEBACK = f'Traceback (most recent call last):\n  File "/srv/fit.py", line 7, in <module>\n    fit()\n{OOM}\n'
LOG = (training(5) + TRACEBACK).encode()
WEIGHTS = bytes(range(256)) * 40


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, content in files.items():
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)  # noqa: PTH103, PTH120
        with open(name, "wb") as file:  # noqa: PTH123
            file.write(content if isinstance(content, bytes) else content.encode())
    return next(iter(files))


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def roots(result):
    return [(each.severity, each.cause, each.root_line.source, each.root_line.line) for each in result.incidents]


def skipped(result):
    return {each["path"]: each["reason"] for each in result.to_dict()["skipped"]}


@pytest.mark.parametrize(
    "pack",
    [
        zipped,
        tarred,
        lambda files: gzip.compress(tarred(files)),
        lambda files: lzma.compress(tarred(files)),
        lambda files: archives.zstd.compress(tarred(files)),
        lambda files: gzip.compress(zipped(files)),
        lambda files: zipped(files | {"run/a.log": gzip.compress(LOG.decode().encode("utf-16"))}),
    ],
)
def test_an_archive_is_read_as_a_folder_is(pack):
    write({"out/logs": pack({"run/model.bin": WEIGHTS, "run/a.log": LOG, "run/fit.py": b"# Segmentation fault"})})
    for result in gpuwhy.explain("out/logs"), gpuwhy.explain("out"):
        assert roots(result) == [("failure", "gpu_out_of_memory", "out/logs/run/a.log", 9)]
        assert skipped(result) == {"out/logs/run/model.bin": "not a text file", "out/logs/run/fit.py": "source code"}


def test_names_in_an_archive_are_never_written_to(tmp_path):
    result = gpuwhy.explain(write({"in/a.tar": tarred({f"{tmp_path}/x.log": LOG, "../y.log": LOG})}))
    assert len(result.inputs) == 2
    assert [path.name for path in tmp_path.rglob("*")] == ["in", "a.tar"]


def test_an_archive_that_was_cut_short_gives_what_it_has():
    whole = gzip.compress(tarred({"a.log": LOG, "b.log": training(50_000).encode()}))
    result = gpuwhy.explain(write({"logs.tgz": whole[: len(whole) // 2]}))
    assert roots(result) == [("failure", "gpu_out_of_memory", "logs.tgz/a.log", 9)]
    assert result.notes == ["logs.tgz is cut short. What is there was read."]


@pytest.mark.parametrize(
    "pack", [gzip.compress, lambda data: zipped({"a.log": data}), lambda data: lzma.compress(tarred({"a.log": data}))]
)
def test_what_expands_beyond_the_bound_is_refused_or_skipped(monkeypatch, pack):
    monkeypatch.setattr(archives, "FREE_BYTES", 1 << 20)
    write({"run/huge": pack(b"a" * (8 << 20)), "run/later.gz": gzip.compress(LOG)})
    with pytest.raises(gpuwhy.Refusal, match="run/huge is too large: it expands to more than"):
        gpuwhy.explain("run/huge")
    result = gpuwhy.explain("run")
    assert result.failed and list(skipped(result)) == ["run/huge"]


def test_archives_have_a_bound_on_files_and_layers(monkeypatch):
    monkeypatch.setattr(opening, "MOST_FILES", 2)
    result = gpuwhy.explain(write({"a.zip": zipped(dict.fromkeys(["1.log", "2.log", "3.log"], LOG))}))
    assert len(result.inputs) == 2 and "the limit is 2 files" in skipped(result)["a.zip/…"]
    packed = LOG
    for _ in range(7):
        packed = gzip.compress(packed)
    with pytest.raises(gpuwhy.Refusal, match="packed more than 6 times"):
        gpuwhy.explain(write({"deep": packed}))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({"[Content_Types].xml": "<a/>"}), "Save it as CSV"),
        (zipped({"model/data.pkl": WEIGHTS, "model/version": "3"}), "a PyTorch checkpoint"),
        (zipped({"a.log": LOG})[:60], "unreadable"),
        (zipped({"README.md": OOM}), "README.md' is a document"),
        (b"\x28\xb5\x2f\xfd and no more of zstd", "unreadable|no text"),
        (b'{"cells": [{"cell_type": "code", "source": "1", "outputs": []}]}', "no printed output"),
        (b'{"cells": [{"cell_type": "code", "sou', "damaged or cut short"),
    ],
)
def test_what_holds_no_log_is_refused_with_the_reason(content, message):
    with pytest.raises(gpuwhy.Refusal, match=message):
        gpuwhy.explain(write({"x": content}))


def test_hidden_and_linked_logs_are_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "MOST_FILES", 5)
    write({"run/.submitit/7/7_0_log.err": LOG, "scratch/b.out": "fine", "run/.env": "KEY=1", "other.log": LOG})
    write({f"corpus/{number}.txt": OOM for number in range(6)} | {"run/.git/logs/HEAD": OOM})
    links = {"logs": "../scratch", "latest": ".submitit/7", "up": "..", "gone": "nowhere", "data": "../corpus"}
    for name, target in (links | {"loop": "loop"}).items():
        (tmp_path / "run" / name).symlink_to(target)
    os.mkfifo("run/pipe")
    result = gpuwhy.explain("run")
    assert [each["path"] for each in result.inputs] == ["run/.submitit/7/7_0_log.err", "run/logs/b.out"]
    assert set(skipped(result)) == {f"run/{name}" for name in (".env", ".git", "up", "gone", "data", "loop", "pipe")}


def test_source_and_documents_beside_the_logs_are_not_logs():
    beside = {"README": OOM, "notes.md": OOM, "fit.py": f"# {OOM}", "go": f"#!/bin/sh\n# {OOM}", "a.yaml": f"# {OOM}"}
    beside["prompts.jsonl"] = json.dumps({"question": TRACEBACK})
    write({f"run/{name}": text for name, text in beside.items()} | {"run/fit.py.log": training(9)})
    result = gpuwhy.explain("run")
    assert (result.incidents, set(skipped(result))) == ([], {f"run/{name}" for name in beside})
    assert "Read run/fit.py.log (log, 9 records)." in repr(result)
    assert "Skipped run/README, run/notes.md: a document." in repr(result)
    assert not gpuwhy.explain("run/README", "run/fit.py", "run/fit.py.log").failed
    assert gpuwhy.explain("run/README").failed and gpuwhy.explain("run/notes.md", "run/fit.py.log").failed


def cell(source, *outputs):
    return {"cell_type": "code", "source": [source], "outputs": list(outputs)}


def test_a_notebook_is_its_outputs():
    printed = {"output_type": "stream", "name": "stdout", "text": training(40).splitlines(keepends=True)}
    shown = {"output_type": "execute_result", "data": {"text/plain": [OOM]}}
    lines = ["\x1b[31mValueError\x1b[0m  Traceback (most recent call last)", "Cell In[2], line 1\n----> 1 fit()\n"]
    raised = {"output_type": "error", "traceback": [*lines, "\x1b[31mValueError\x1b[0m: no rows"]}
    healthy = [cell(f"# {OOM}", printed, shown), {"cell_type": "markdown", "source": OOM}]
    assert gpuwhy.explain(write({"a.ipynb": json.dumps({"cells": healthy})})).incidents == []
    result = gpuwhy.explain(write({"b.ipynb": json.dumps({"nbformat": 4, "cells": [cell("", raised), *healthy]})}))
    assert [(each.severity, each.root_line.text) for each in result.incidents] == [("failure", "ValueError: no rows")]
    assert result.inputs[0]["format"] == "notebook"


AT = "2026-05-28T20:26:40Z"
RECORDS = {
    "python-json-logger": {"asctime": AT, "levelname": "ERROR", "message": "failed", "exc_info": TRACEBACK},
    "structlog": {"event": "failed", "level": "error", "timestamp": AT, "exception": TRACEBACK, "rank": 0},
    "in the message": {"ts": 1_780_000_000, "level": "error", "msg": f"failed\n{TRACEBACK}", "name": "fit"},
    "ECS": {"@timestamp": AT, "log.level": "error", "message": "failed", "error": {"stack_trace": TRACEBACK}},
    "as a list": {"time": 1_780_000_000_000, "level": 50, "msg": "x", "traceback": TRACEBACK.splitlines(True)},
    "tracing": {"timestamp": AT, "level": "ERROR", "fields": {"message": f"Shard error:\n{TRACEBACK}"}},
    "loguru": {"text": f"{AT} | ERROR | failed\n{TRACEBACK}", "record": {"message": "failed"}},
    "one line": {"time": AT, "level": "error", "msg": "failed", "error": OOM},
}


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
@pytest.mark.parametrize("prefix", ["", "web-1  | "])
@pytest.mark.parametrize("saved", [True, False])
def test_a_json_record_is_read_as_plain_lines(record, prefix, saved):
    pipeline = Pipeline(saved=saved)
    pipeline.write(f"starting\n{prefix}{json.dumps(record)}\n", ended=True)
    (incident,) = pipeline.failures
    assert (incident.cause, incident.time) == ("gpu_out_of_memory", 1_780_000_000)
    assert incident.root_line.text.endswith(OOM) and "\\n" not in incident.root_line.text


@pytest.mark.parametrize("order", [1, -1])
def test_records_in_one_json_list_are_read_oldest_first(order):
    texts = [*training(40).splitlines(), TRACEBACK]
    records = [{"timestamp": f"2026-05-28T20:26:{at:02}Z", "textPayload": text} for at, text in enumerate(texts)]
    write({"run/export.json": json.dumps(records[::order], indent=2)})
    assert roots(gpuwhy.explain("run")) == [("failure", "gpu_out_of_memory", "run/export.json", 44)]


def test_json_that_is_no_record_stays_as_it_is():
    lines = [json.dumps({"message": "a\nb"}), "got " + json.dumps(RECORDS["structlog"] | {"exception": "a\nb"})]
    lines += ['{"level": "info", "message": "torn\\n', json.dumps({"time": 1e300, "level": [], "msg": {"a": "\n"}})]
    pipeline = Pipeline(saved=True)
    pipeline.write("\n".join([*lines, OOM]))
    assert pipeline.database.rows("SELECT text FROM log_lines ORDER BY line") == [(each,) for each in [*lines, OOM]]


@pytest.mark.parametrize(
    "paste",
    [
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: text.replace(" out", "\u200b out").replace("  ", "\u00a0 "),
        lambda text: f"```{text.rstrip()}```",
        lambda text: f"```text{text}```\n".replace("\n", "\r\n"),
        lambda text: "".join(f"> {line}\n" for line in text.splitlines()),
        lambda text: text.replace('"', "“", 1).replace('"', "”"),
        html.escape,
    ],
)
def test_text_pasted_from_a_web_page_gives_what_the_clean_text_does(paste):
    def verdict(text):
        (incident,) = gpuwhy.explain(write({"a.log": text})).incidents
        return incident.model_dump(exclude={"id", "context"}), [each for each in incident.context if each.text]

    assert verdict(paste("\n" + LOG.decode())) == verdict("\n" + LOG.decode())


def test_an_endless_line_of_one_error_keeps_the_cause_in_its_middle():
    flood = "Aborted (core dumped) " * 20_000
    (incident,) = gpuwhy.explain(write({"a.log": f"start\n{flood}{OOM} {flood}\nend\n"})).incidents
    assert (incident.cause, incident.root_line.line) == ("gpu_out_of_memory", 2)
    assert OOM in incident.root_line.text
