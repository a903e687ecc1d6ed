"""`gpuwhy run`: the job keeps its terminal, output, signals and exit code, and gets a verdict."""

import json
import os
import pty
import select
import shlex
import signal
import subprocess
import sys
import termios
from contextlib import closing

import pytest

from gpuwhy_bus.folder import SpoolReader
from rig.nvml import BUSY, Nvml
from rig.recorder import GPUWHY, Recorder, gpuwhy, wait_for

LAUNCH = "CUDA error: unspecified launch failure"


@pytest.fixture(autouse=True)
def own_data(tmp_path, monkeypatch, own_settings):
    monkeypatch.setenv("GPUWHY_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("GPUWHY_SYSTEM_LOGS", "false")


def test_a_healthy_job_keeps_its_input_and_both_outputs_and_nothing_is_added():
    done = gpuwhy("run", "--", "sh", "-c", "cat; echo ERROR: only a word >&2", input="in\0put")
    assert (done.returncode, done.stdout, done.stderr) == (0, "in\0put", "ERROR: only a word\n")


def test_a_failure_is_told_and_kept_with_its_exit_code():
    done = gpuwhy("run", "--", sys.executable, "-c", "print('out'); {}['lr']")
    assert (done.returncode, done.stdout) == (1, "out\n")
    assert "FAILURE: KeyError: 'lr'" in done.stderr
    assert [each["cause"] for each in json.loads(gpuwhy("incidents", "--json").stdout)["incidents"]] == [
        "program_error"
    ]


@pytest.mark.parametrize(
    "death",
    [
        "{}['lr']",
        f"raise RuntimeError({LAUNCH!r})",
        r"print('step 5/9 loss nan\nstep 6/9 loss nan\nstep 7/9 loss nan', file=sys.stderr)",
    ],
)
def test_a_verdict_in_the_jobs_log_is_not_read_as_the_jobs_words(tmp_path, death):
    job = f"import sys; print(*(f'step {{n}}/9 loss 2.0' for n in range(5)), sep='\\n', file=sys.stderr); {death}"
    told = gpuwhy("run", "--", sys.executable, "-c", job).stderr
    own, marked, _ = told.partition("\n[gpuwhy] FAILURE")
    assert marked

    def verdicts(text):
        (tmp_path / "job.log").write_text(text)
        incidents = json.loads(gpuwhy("explain", "--json", tmp_path / "job.log").stdout)["incidents"]
        return [(each["title"], each["count"], each["root_line"]["line"], each["evidence"]) for each in incidents]

    assert verdicts(told) == verdicts(own) != []


@pytest.mark.parametrize("over_nats", [False, True])
def test_a_running_recorder_gets_the_failure_too(tmp_path, over_nats, request, monkeypatch):
    if over_nats:
        monkeypatch.setenv("GPUWHY_NATS", request.getfixturevalue("nats_server").url)
    with Recorder(tmp_path / "data") as recorder:
        assert gpuwhy("run", "--", "sh", "-c", f"echo {LAUNCH}; exit 7").returncode == 7
        assert recorder.wait_for_rows("SELECT cause FROM incidents") == [{"cause": "gpu_fault"}]


@pytest.mark.parametrize(("name", "verdict"), [("KILL", "SIGKILL"), ("SEGV", "crashed in native code")])
def test_a_job_that_dies_without_a_word_is_explained_and_its_signal_kept(name, verdict):
    done = gpuwhy("run", "--", "sh", "-c", f"kill -{name} $$")
    assert done.returncode == -signal.Signals[f"SIG{name}"]
    assert verdict in done.stderr


def test_with_no_recorder_a_long_backlog_is_stored_once_and_nothing_is_deleted(tmp_path, monkeypatch):
    def waiting():
        with closing(SpoolReader(tmp_path / "data")) as spools:
            return len(spools.read())

    monkeypatch.setenv("GPUWHY_RETENTION_DAYS", "0.00001")
    gpuwhy("run", "--", "sh", "-c", "echo CUDA error: out of memory; exit 1")
    assert waiting()
    gpuwhy("run", "--", "sh", "-c", f"seq -f '%04000g' 40; echo {LAUNCH}; seq -f '%04000g' 40; " * 5 + "exit 1")
    assert not waiting()
    gpuwhy("run", "--", "true")
    jobs = json.loads(gpuwhy("jobs", "--json").stdout)["jobs"]
    assert [job["cause"] for job in jobs] == [None, "gpu_fault", "gpu_out_of_memory"]
    monkeypatch.delenv("GPUWHY_RETENTION_DAYS")
    with Recorder(tmp_path / "data") as recorder:
        assert recorder.query("SELECT count(*) AS jobs FROM jobs") == [{"jobs": 3}]


def test_a_missing_command_exits_as_a_shell_does():
    assert gpuwhy("run", "--", "no-such-program").returncode == 127


def test_the_verdict_comes_with_telemetry_while_the_job_runs_on_and_signals_reach_it(tmp_path):
    nvml, output = Nvml(tmp_path / "nvml"), tmp_path / "output"
    nvml.set(0, **BUSY | {"temperature_c": 96})
    job = f"trap 'exit 9' TERM; read _; echo {LAUNCH}; while :; do sleep 0.1; done"
    with output.open("wb") as file:
        command = [*GPUWHY, "run", "--", "sh", "-c", job]
        process = subprocess.Popen(command, env=os.environ | nvml.env, stdin=subprocess.PIPE, stdout=file, stderr=file)
    wait_for(lambda: nvml.calls > 300, "some readings")
    process.stdin.close()
    wait_for(lambda: "overheated" in output.read_text(), "the verdict")
    process.terminate()
    assert process.wait(60) == 9
    assert output.read_text().count("FAILURE") == 1


def test_the_verdict_comes_last_however_much_the_job_prints_after_its_failure(tmp_path):
    job = f"echo {LAUNCH}; read _; yes '  in the launcher' | head -40; exit 1"
    with (output := tmp_path / "output").open("wb") as file:
        process = subprocess.Popen(
            [*GPUWHY, "run", "--", "sh", "-c", job], stdin=subprocess.PIPE, stdout=file, stderr=file
        )
    wait_for(lambda: "FAILURE" in output.read_text(), "the verdict")
    process.stdin.close()
    assert process.wait(60) == 1
    last = output.read_text().rpartition("\n  in the launcher\n")[2].splitlines()
    assert len(last) < 24 and last[1].startswith("[gpuwhy] FAILURE (as above): A GPU kernel failed")


def test_the_job_has_a_terminal_and_ctrl_c_reaches_it_once_and_is_no_failure():
    job = "import os, time; print(os.isatty(1), os.get_terminal_size().columns, input(), flush=True); time.sleep(60)"
    ours, its = pty.openpty()
    termios.tcsetwinsize(its, (30, 111))
    command = ["env", "--default-signal", "setsid", "--ctty", *GPUWHY, "run", "--", sys.executable, "-c", job]
    process = subprocess.Popen(command, stdin=its, stdout=its, stderr=its)
    os.write(ours, b"typed\n")
    seen = b""
    while b"True 111 typed\r\n" not in seen:
        seen += os.read(ours, 1000)
    os.write(ours, b"\x03")
    assert process.wait(60) == -signal.SIGINT
    seen += os.read(ours, 10_000)
    assert (seen.count(b"KeyboardInterrupt"), b"FAILURE" in seen) == (1, False)


def shell(line):
    return subprocess.run(
        ["bash", "-c", line.format(run=shlex.join([*GPUWHY, "run", "--"]))], capture_output=True, text=True
    )


def test_a_reader_that_leaves_costs_the_job_nothing_and_is_no_failure():
    job = f"echo {LAUNCH}; sleep 4; exit 3"
    assert shell(f"{{run}} sh -c '{job}' 2>&1 | head -1 >/dev/null; exit $PIPESTATUS").returncode == 3
    assert "FAILURE" not in shell(f"{{run}} {sys.executable} -c 'while 1: print(1)' | head -1").stderr


def test_a_child_that_outlives_the_job_keeps_its_output():
    assert shell("{run} sh -c '(sleep 4; echo child) & echo job'").stdout == "job\nchild\n"


def test_a_slow_reader_of_a_non_blocking_pipe_gets_everything():
    ours, its = os.pipe()
    os.set_blocking(its, False)
    process = subprocess.Popen([*GPUWHY, "run", "--", "head", "-c", "1000000", "/dev/zero"], stdout=its)
    wait_for(lambda: not select.select([], [its], [], 0)[1], "a full pipe")
    os.close(its)
    with os.fdopen(ours, "rb") as output:
        assert (len(output.read()), process.wait(60)) == (1_000_000, 0)


BACKLOG = """
import json, sys, time
from gpuwhy.job import process
process.BACKLOG_BYTES = int(sys.argv[1]) or process.BACKLOG_BYTES
job = process.RunningJob(sys.argv[2:])
job.copier.join()
text = b"".join(data for _, data in job.output).decode()
json.dump([job.overflowed, text, job.output[-1][0] - job.output[0][0]], sys.stderr)
"""


def backlog(bound, *command):
    """What a diagnosis finds that comes only after the job's end."""
    return json.loads(subprocess.run([sys.executable, "-c", BACKLOG, str(bound), *command], capture_output=True).stderr)


def test_thousands_of_small_pieces_wait_for_the_diagnosis_with_their_times():
    job = "import os, time\nfor _ in range(3000): os.write(1, b'.'); time.sleep(0.001)"
    overflowed, text, lasted_s = backlog(0, sys.executable, "-c", job)
    assert (overflowed, text) == (False, "." * 3000)
    assert lasted_s > 2


def test_a_full_backlog_keeps_the_newest_output_and_says_so():
    overflowed, text, _ = backlog(3_000_000, "seq", "1000000")
    assert overflowed and text.endswith("\n1000000\n") and 1_500_000 < len(text) < 3_000_000
