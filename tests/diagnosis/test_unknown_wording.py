"""Errors that no signature knows, servers without their GPU, and the lines worth a look when nothing failed."""

import json

import pytest

import gpuwhy
from gpuwhy_schemas.jobs import Job, JobStatus
from gpuwhy_schemas.telemetry import GpuInventory
from rig import recorder as commands
from rig.diagnosing import NOW, Pipeline, catalogue, explained, training

FOOTER = "Job finished at 10:00\nElapsed: 41 s\nCleaning up\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("MPICH ERROR [Rank 0] [job id 7.1] - the halo exchange was aborted", "program_error"),
        ("mesher error: cannot split a face that has no edges", "program_error"),
        ("Failed to start the mesher: invalid face", "program_error"),
        ("renderer error: the CUDA driver library is missing", "driver_setup"),
        ("plugin error: cannot link the devices, since nvml.Init went wrong", "driver_setup"),
        ("mesher error: /opt/cuda/meshes/gpu/wing.stl is missing", "program_error"),
        ("n1:7:9 [0] NCCL WARN Error: the ring has a gap", "network"),
        ("renderer error: the GPU has too little memory left to allocate the frame", "gpu_out_of_memory"),
    ],
)
def test_an_unknown_error_at_the_end_is_a_possible_failure_with_a_guessed_cause(line, cause):
    assert catalogue().match(line) is None
    (incident,) = explained(training(50) + line + "\n").incidents
    assert (incident.severity, incident.cause, incident.confidence) == ("failure", cause, "possible")
    assert incident.root_line.text == line
    assert explained(training(50) + line + "\n" + training(5, 50)).incidents == []


def test_a_wrapper_that_ends_in_a_colon_announces_the_complaint_below_it():
    log = training(20) + "Error occurred when executing Upscale:\n\ntiles cannot overlap by more than half\n"
    assert [incident.root_line.line for incident in explained(log).failures] == [23]


def test_a_job_scripts_footer_does_not_hide_an_error_that_is_named():
    (incident,) = explained(training(50) + "mesher error: cannot split a face that has no edges\n" + FOOTER).failures
    assert incident.root_line.line == 51


@pytest.mark.parametrize(
    "line",
    [
        "Median Error: 6.4deg, 12.3cm",
        "Failed calls: 0",
        "Finished without errors",
        "no module 'fastattn'. Processing without it",
        "Process finished with exit code 0",
        "WARNING 05-28 10:00:00 [a.py:1] could not find a tokenizer, using the default",
        "Saved the model to out/last.pt",
    ],
)
def test_a_log_may_end_on_a_line_that_only_sounds_bad(line):
    assert explained(training(50) + line + "\n").incidents == []


@pytest.mark.parametrize(
    "line",
    [
        'level=INFO source=gpu.go:612 msg="Unable to load cudart library /usr/lib/libcuda.so.550: init failure: 999"',
        "ggml_cuda_init: failed to initialize CUDA: unknown error",
        "A GPU may be present, but a CUDA-enabled jaxlib is not installed. Falling back to cpu.",
    ],
)
def test_a_server_that_lives_on_without_its_gpu_has_failed(line):
    (incident,) = explained(line + "\n" + '[GIN] 2026/05/28 - 10:00:05 | 200 | 41s | POST "/api/chat"\n' * 50).incidents
    assert (incident.severity, incident.cause, incident.root_line.line) == ("failure", "driver_setup", 1)


def ollama(before):
    said = (before, "no compatible GPUs were discovered", 'inference compute" id=0 library=cpu compute="" name="')
    start = "".join(f'time=2026-05-28T10:00:00.000Z level=INFO source=gpu.go:377 msg="{each}"\n' for each in said)
    return explained(start + '[GIN] 2026/05/28 - 10:00:05 | 200 | 41s | POST "/api/chat"\n' * 50).incidents


@pytest.mark.parametrize(
    "before",
    [
        "looking for compatible GPUs",
        'server config" env="map[CUDA_VISIBLE_DEVICES: HIP_VISIBLE_DEVICES: OLLAMA_LLM_LIBRARY: OLLAMA_MAX_QUEUE:512]',
        'server config" env="map[CUDA_VISIBLE_DEVICES:-1 OLLAMA_LLM_LIBRARY:cpu]',
        'discovered GPU libraries" paths="[/usr/lib/ollama/cuda_v12/libcudart.so.12]',
        "Unable to load cudart library /usr/lib/ollama/libcudart.so.12: your nvidia driver is too old or missing.",
    ],
)
def test_finding_no_gpu_is_a_warning_where_nothing_shows_that_there_is_one(before):
    (incident,) = ollama(before)
    assert (incident.severity, incident.cause) == ("warning", "driver_setup")
    assert incident.advice[0].startswith("If this machine has no GPU, nothing is wrong.")


@pytest.mark.parametrize(
    "before",
    [
        'server config" env="map[CUDA_VISIBLE_DEVICES:0,1 OLLAMA_MAX_QUEUE:512]',
        'server config" env="map[CUDA_VISIBLE_DEVICES: HSA_OVERRIDE_GFX_VERSION:10.3.0]',
        'discovered GPU libraries" paths="[/usr/lib/x86_64-linux-gnu/libcuda.so.550.54]',
        'inference compute" id=GPU-1 library=cuda compute=8.9 name="NVIDIA GeForce RTX 4090',
        "amdgpu too old gfx803",
        "cuda driver library failed to get device context 800",
    ],
)
def test_it_is_a_failure_where_one_is_there_or_was_asked_for(before):
    assert [(each.severity, each.cause) for each in ollama(before)] == [("failure", "driver_setup")]


@pytest.mark.parametrize(("with_a_card", "severity"), [("box", "failure"), ("other", "warning")])
def test_it_is_a_failure_on_a_host_whose_cards_are_recorded(with_a_card, severity):
    live = Pipeline()
    live.send([GpuInventory.of([{"time": NOW - 60, "gpu_uuid": "GPU-1", "name": "RTX 4090"}])], with_a_card)
    live.write('level=INFO source=gpu.go:377 msg="no compatible GPUs were discovered"\n', host="box")
    (incident,) = live.incidents
    assert (incident.severity, "nothing is wrong" in incident.advice[0]) == (severity, severity == "warning")


def test_a_job_that_waits_for_a_gpu_has_failed_until_it_gets_one():
    waiting = "Warning: The following resource request cannot be scheduled right now: {'CPU': 1.0, 'GPU': 1.0}.\n"
    assert [incident.signature for incident in explained(waiting * 3).failures] == ["waits-for-gpu"]
    assert explained(waiting * 3 + training(50)).failures == []


@pytest.mark.parametrize("words", ["!!! Exception during processing !!! ", "srv  operator(): got exception: "])
def test_a_lost_request_stays_a_failure_however_long_the_server_goes_on(words):
    log = "CUDA error: unknown error\n" + training(50)
    assert [incident.cause for incident in explained(words + log).failures] == ["gpu_fault"]


@pytest.mark.parametrize(("words", "severity"), [("OP_REQUIRES failed at a.cc:7 : ", "failure"), ("", "warning")])
def test_an_error_that_is_about_to_be_raised_is_no_warning(words, severity):
    log = f"2026-05-28 10:00:00.1: W tensorflow/op_kernel.cc:1828] {words}OOM when allocating tensor with shape[9]\n"
    assert [(each.severity, each.cause) for each in explained(log).incidents] == [(severity, "gpu_out_of_memory")]


@pytest.mark.parametrize(("earlier_exit_code", "root"), [(0, None), (1, "Could not find a config, using the defaults")])
def test_what_a_good_run_also_said_does_not_explain_an_exit_code(earlier_exit_code, root):
    pipeline = Pipeline()
    for name, start, exit_code in (("earlier", -5000, earlier_exit_code), ("later", 0, 3)):
        job = Job(id=name, pid=7, command="python mesh.py", start=NOW + start - 10)
        output = training(20) + "Could not find a config, using the defaults\nmeshing\n"
        pipeline.write(output, f"{name}.log", at=start, ended=True)
        pipeline.send([JobStatus(job=job, logs=[f"{name}.log"], end=NOW + start + 1, exit_code=exit_code)])
    (incident,) = [each for each in pipeline.failures if "later" in [job.id for job in each.jobs]]
    assert (incident.root_line and incident.root_line.text) == root


def suspects(tmp_path, **logs):
    for name, text in logs.items():
        (tmp_path / f"{name}.log").write_text(text)
    result = gpuwhy.explain(tmp_path)
    assert not result.failed
    return [(each["source"].rpartition("/")[2], each["line"], each["text"]) for each in result.suspects]


def test_a_rare_complaint_comes_before_one_that_the_log_is_full_of(tmp_path):
    noise = "".join(f"{training(2, step)}Could not open frame {step}: not found\n" for step in range(100))
    rare = "Could not open the index: not found"
    found = suspects(tmp_path, job=training(9) + rare + "\n" + noise + training(200))
    assert found == [("job.log", 10, rare), ("job.log", 310, "Could not open frame 99: not found")]


def test_a_complaint_that_a_good_run_shares_comes_last(tmp_path):
    shared, own = "Could not open the index: not found\n", "Could not open the atlas: not found\n"
    found = suspects(tmp_path, bad=own + training(9) + shared + training(9), good=shared + training(99))
    assert found[0] == ("bad.log", 1, own.strip())


def test_where_nothing_complains_the_last_line_is_shown(tmp_path):
    assert suspects(tmp_path, job=training(30) + "Loading shard 3\n\n") == [("job.log", 31, "Loading shard 3")]


def test_line_numbers_hold_in_a_log_whose_start_is_not_read_again(tmp_path):
    found = suspects(tmp_path, job=training(300_000) + "Could not open the index: not found\n" + training(9))
    assert [line for _, line, _ in found] == [300_001]


def test_the_command_shows_suspects_as_text_with_their_secrets_masked(tmp_path):
    (log := tmp_path / "job.log").write_text("upload [red]failed\x1b]0;x\x07, API_KEY=hunter2hunter2\n" + training(40))
    (suspect,) = json.loads(commands.gpuwhy("explain", "--json", log).stdout)["suspects"]
    assert suspect["text"].startswith("upload [red]failed, API_KEY=") and "hunter2" not in suspect["text"]
    done = commands.gpuwhy("explain", log)
    assert done.returncode == 0 and f"job.log:1  {suspect['text']}" in done.stdout
    assert "Worth a look: job.log:1  upload" in commands.gpuwhy("explain", "--markdown", log).stdout
