"""The built-in signatures, the Xid table, users' own files, and the pages that describe them."""

import json
import re
from collections import Counter
from pathlib import Path
from time import thread_time
from timeit import repeat
from typing import get_args

import pytest

from gpuwhy_schemas.causes import Cause
from gpuwhy_schemas.logs import Role
from gpuwhy_tailer.parsing.lines import LONGEST_LINE
from gpuwhy_tailer.signatures.catalogue import Signature
from rig.diagnosing import catalogue, explained, training
from rig.recorder import gpuwhy

DOCS = Path(__file__).parents[2] / "docs"
SIGNATURES = catalogue().signatures
OWN = """
[[signature]]
id = "licence"
contains = "licence server"
pattern = 'said no to (?P<feature>\\w+)'
cause = "network"
fatal = true
title = "No licence for {feature}"
advice = "Ask for a seat."
"""


def signal_of(text):
    return catalogue().signal(text)


def explain_with(folder, signatures, log):
    (folder / "own.toml").write_text(signatures)
    (folder / "job.log").write_text(log)
    return gpuwhy("explain", "--json", "--signatures", folder / "own.toml", folder / "job.log")


def test_ids_are_unique():
    assert [name for name, count in Counter(each.id for each in SIGNATURES).items() if count > 1] == []


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.id)
def test_each_example_is_won_by_its_own_signature(signature):
    assert signature.example
    for example in signature.example:
        if signature.adds_fields:
            assert signature.fields(example).items() & signal_of(example).fields.items()
            continue
        assert catalogue().match(example).id == signature.id
        assert "?" not in signature.signal(example).title


def test_every_literal_has_an_example():
    def occurs(literal, examples):
        return any(literal in (example.lower() if literal.islower() else example) for example in examples)

    assert [literal for each in SIGNATURES for literal in each.contains if not occurs(literal, each.example)] == []


def test_every_xid_gives_a_signal():
    for xid in range(1, 177):
        signal = signal_of(f"NVRM: Xid (PCI:0000:41:00): {xid}, pid=7, name=python, Ch 00000008")
        assert signal.signature == f"xid-{xid}"
        assert "unknown to this version" not in signal.title
        assert signal.role in ("harmless", "consequence") or (signal.cause and signal.advice)


def test_an_xid_from_a_newer_driver_is_still_a_failure():
    signal = signal_of("NVRM: Xid (PCI:0000:41:00): 999, something new")
    assert (signal.cause, signal.fatal) == ("gpu_fault", True)


@pytest.mark.parametrize(
    ("number", "runtime", "driver", "cause"),
    [
        (2, "MemoryAllocation", "OUT_OF_MEMORY", "gpu_out_of_memory"),
        (36, "CallRequiresNewerDriver", "CALL_REQUIRES_NEWER_DRIVER", "driver_setup"),
        (46, "DevicesUnavailable", "DEVICE_UNAVAILABLE", "gpu_fault"),
        (100, "NoDevice", "NO_DEVICE", "driver_setup"),
        (101, "InvalidDevice", "INVALID_DEVICE", "bad_configuration"),
        (209, "NoKernelImageForDevice", "NO_BINARY_FOR_GPU", "driver_setup"),
        (214, "ECCUncorrectable", "ECC_UNCORRECTABLE", "gpu_memory_error"),
        (226, "Contained", "CONTAINED", "nvlink_error"),
        (400, "InvalidResourceHandle", "INVALID_HANDLE", "program_fault"),
        (700, "IllegalAddress", "ILLEGAL_ADDRESS", "program_fault"),
        (702, "LaunchTimeout", "LAUNCH_TIMEOUT", "gpu_hang"),
        (719, "LaunchFailure", "LAUNCH_FAILED", "gpu_fault"),
        (802, "SystemNotReady", "SYSTEM_NOT_READY", "nvlink_error"),
        (805, "MpsConnectionFailed", "MPS_CONNECTION_FAILED", "driver_setup"),
        (900, "StreamCaptureUnsupported", "STREAM_CAPTURE_UNSUPPORTED", "program_fault"),
        (999, "Unknown", "UNKNOWN", "gpu_fault"),
    ],
)
def test_a_cuda_error_has_one_cause_by_number_and_by_either_name(number, runtime, driver, cause):
    spellings = f"CUDA error {number} at solver.cu:88", f"got cudaError{runtime}", f"got CUDA_ERROR_{driver}"
    assert {signal_of(text).cause for text in spellings} == {cause}


@pytest.mark.parametrize(
    "line",
    [
        "llama_context: n_ctx is not divisible by n_seq_max - rounding down to 4096",
        "Decode out of memory happened. #retracted_reqs: 2",
        "Scheduler watchdog timeout (self.watchdog_timeout=60, self.soft=True)",
        "The maximum context length of this model: 8192",
        "last CUDA error: 0",
        "Installed SIGSEGV handler",
        "Unknown model type, assuming the default",
        "GPU not available, using the CPU",
        '    "OOMKilled": false,',
        "Terminated at Fri Apr 10 20:27:41 2026",
    ],
)
def test_an_alarming_line_at_the_end_of_healthy_output_is_no_failure(line):
    assert explained(f"{training(5)}{line}\n").failures == []


def hostile_units(signature, expression):
    """What a line would repeat to make the expression start a match at every step and finish none."""
    fragments = re.findall(r"[A-Za-z][A-Za-z :,]{2,}", expression.pattern)
    openings = [example[:cut] for example in signature.example for cut in range(10, len(example), 20)]
    return {*"a0A .:-(", "a ", "1.", "--a", *fragments, *(f"{each} " for each in fragments), *openings}


def cpu_seconds(expression, unit, length):
    text = (unit * length)[:length]
    return min(repeat(lambda: expression.search(text), timer=thread_time, repeat=3, number=1))


def test_no_expression_grows_much_faster_than_its_line():
    """Eight times the length costs a linear expression 8 times the work, and a quadratic one 64 times."""
    quadratic = {
        (signature.id, expression.pattern)
        for signature in SIGNATURES
        for expression in filter(lambda each: each.pattern, signature.expressions)
        for unit in hostile_units(signature, expression)
        if (cost := cpu_seconds(expression, unit, LONGEST_LINE)) > 0.002
        and cost > 32 * cpu_seconds(expression, unit, LONGEST_LINE // 8)
    }
    assert quadratic == set()


def test_a_users_file_adds_a_signature(tmp_path):
    done = explain_with(tmp_path, OWN, training(5) + "The Licence Server said no to solver\n" + training(100))
    (incident,) = json.loads(done.stdout)["incidents"]
    assert (done.returncode, incident["cause"], incident["title"]) == (1, "network", "No licence for solver")
    assert "Ask for a seat." in incident["advice"]


def test_a_users_file_overrides_a_built_in_signature(tmp_path):
    log = "probe: CUDA error: out of memory\n"
    done = explain_with(tmp_path, '[[signature]]\nid = "probe"\ncontains = "probe: CUDA"\nrole = "harmless"', log)
    assert explained(log).failures
    assert (done.returncode, json.loads(done.stdout)["incidents"]) == (0, [])


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        (("[[signature]]", "[[signatures]]"), "no [[signature]] table"),
        (('"licence"', "licence"), "line 3"),
        (("fatal", "deadly"), "deadly"),
        (('"network"', '"gremlins"'), "gpu_out_of_memory"),
        (('cause = "network"', ""), "needs a `cause`"),
        (('"licence server"', '"no"'), "at least 4 characters"),
        (("\\w+)", "\\w+"), "unterminated"),
    ],
)
def test_a_bad_file_is_refused_by_name_with_its_mistake(tmp_path, mistake, named):
    done = explain_with(tmp_path, OWN.replace(*mistake), training(5))
    assert (done.returncode, done.stdout) == (2, "")
    assert "own.toml" in done.stderr
    assert named in " ".join(done.stderr.split())
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("page", "names"), [("causes.md", get_args(Cause)), ("signatures.md", (*Signature.model_fields, *get_args(Role)))]
)
def test_the_docs_have_a_row_for_each(page, names):
    rows = re.findall(r"^\| `([a-z_]+)` \|", (DOCS / page).read_text(encoding="utf-8"), re.MULTILINE)
    assert set(names) - set(rows) == set()


def test_the_documented_file_explains_its_own_example(tmp_path):
    signatures = re.search(r"```toml\n(.*?)```", (DOCS / "signatures.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    done = explain_with(tmp_path, signatures, re.search(r'example = "(.*)"', signatures)[1])
    assert json.loads(done.stdout)["incidents"][0]["title"] == "No licence was free for fluid_gpu"


@pytest.mark.parametrize("field", ["pid", "rank_pid", "timeout_ms"])
def test_a_field_that_should_be_a_number_may_hold_anything(tmp_path, field):
    cause = "network" if field == "timeout_ms" else "program_fault"
    (own := tmp_path / "own.toml").write_text(
        f"[[signature]]\nid = 'own'\ncontains = 'peer vanished'\npattern = 'vanished (?P<{field}>.+)'\n"
        f"cause = '{cause}'\ndepth = 3\nfatal = true\nkernel = {str(field == 'pid').lower()}\n"
    )
    for name in ("a.log", "b.log"):
        (tmp_path / name).write_text("2026-01-18 21:19:41 peer vanished n/a\n")
    done = gpuwhy("explain", "--json", "--signatures", own, "a.log", "b.log", cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    assert {each["cause"] for each in json.loads(done.stdout)["incidents"]} == {cause}
