"""One crash is one incident, whatever its witnesses, and two crashes are two."""

import time

import pytest

from gpuwhy.queries.lookup import find_incident
from gpuwhy.render.charts import lead_up
from gpuwhy_collector.notices import Notices
from gpuwhy_correlator.incidents.job_store import JobStore
from gpuwhy_schemas.jobs import Job, JobStatus, Rank
from gpuwhy_schemas.telemetry import GpuInventory, GpuSamples
from gpuwhy_schemas.xids import xid_signal
from rig.diagnosing import NOW, Pipeline, explained, training

ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered\n"
LAUNCH = "RuntimeError: CUDA error: unspecified launch failure\n"
FULL = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.00 GiB.\n"
TIMEOUT = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, Timeout(ms)=600000) ran for long\n"
CRASH = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nKeyError: 1\n'


def xid(code, bus=41):
    return f"NVRM: Xid (PCI:0000:{bus}:00): {code}, pid=77, name=python, details\n"


def test_the_error_the_xid_and_the_segfault_are_one_story_in_order():
    pipeline = Pipeline()
    pipeline.kernel(xid(31))
    pipeline.write(ILLEGAL, at=1)
    pipeline.kernel("python[77]: segfault at 0 ip 1 sp 2 error 4 in libcuda.so.1[7f00+1000]\n", at=2)
    (incident,) = pipeline.incidents
    assert (incident.cause, incident.gpu.pci, incident.job.pid) == ("program_fault", "0000:41:00.0", 77)
    assert [line.source for line in incident.story] == ["kernel", "app.log", "kernel"]


def test_late_evidence_revises_the_incident_and_keeps_its_id():
    pipeline = Pipeline()
    pipeline.write(LAUNCH, at=1)
    (first,) = pipeline.incidents
    pipeline.restart()
    pipeline.kernel(xid(79))
    (revised,) = pipeline.incidents
    assert (first.cause, revised.cause, revised.id) == ("gpu_fault", "gpu_lost", first.id)


def test_two_jobs_that_fail_for_their_own_reasons_are_two_incidents():
    pipeline = Pipeline()
    pipeline.write(FULL, "a.log")
    pipeline.write(CRASH, "b.log", at=1)
    assert {incident.cause for incident in pipeline.failures} == {"gpu_out_of_memory", "program_error"}


def test_a_later_run_in_the_same_log_is_another_incident():
    pipeline = Pipeline()
    pipeline.write(FULL)
    pipeline.write(training(30) + ILLEGAL, at=90)
    pipeline.write(training(30) + FULL, at=5000)
    assert [each.cause for each in pipeline.failures] == ["gpu_out_of_memory", "program_fault", "gpu_out_of_memory"]


def test_a_crash_loop_is_one_incident_with_a_count():
    pipeline = Pipeline()
    for attempt in range(40):
        pipeline.write(training(10) + FULL, at=attempt * 5)
    pipeline.write("", at=200, silence=True)
    assert [incident.count for incident in pipeline.incidents] == [40]


def test_a_flood_of_xids_is_one_incident_with_a_count_and_few_stored_lines():
    pipeline = Pipeline()
    for second in range(20):
        pipeline.kernel(xid(119) * 10_000, at=second)
    pipeline.kernel("", silence=True)
    assert [incident.count for incident in pipeline.incidents] == [200_000]
    assert pipeline.database.rows("SELECT count(*) FROM log_lines")[0][0] < 2000


def test_hosts_that_time_out_are_victims_of_the_one_that_lost_its_card():
    pipeline = Pipeline()
    pipeline.write(TIMEOUT, host="n1", at=597)
    pipeline.write(TIMEOUT, host="n3", at=600)
    pipeline.kernel(xid(79), host="n2")
    (incident,) = pipeline.incidents
    assert (incident.host, incident.cause, incident.victims) == ("n2", "gpu_lost", ["n1", "n3"])


def test_another_jobs_timeout_is_no_victim():
    pipeline = Pipeline()
    pipeline.write(FULL, host="n1", job=Job(slurm_job="1"))
    pipeline.write(TIMEOUT, host="n2", at=600, job=Job(slurm_job="2"))
    assert len(pipeline.failures) == 2


def test_among_the_systems_logs_only_gpu_work_counts():
    pipeline = Pipeline()
    pipeline.write(CRASH, "billing.service", ambient=True)
    pipeline.kernel("editor[5]: segfault at 0 ip 1 sp 2 error 4 in libgtk.so[7f00+1000]\n", at=100)
    assert pipeline.incidents == []
    pipeline.write(CRASH.replace("a.py", "torch/nn/module.py"), "model.service", ambient=True, at=200)
    assert [incident.root_line.source for incident in pipeline.incidents] == ["model.service"]


def test_the_crash_after_many_clean_boots_is_found():
    def boot(day, ending):
        lines = ["kernel: Linux version 6.8.0", *["cron[9]: done"] * 200, ending]
        return "-- Reboot --\n" + "".join(f"May {day:02} 10:00:00 box {line}\n" for line in lines)

    clean = "systemd-journald[4]: Journal stopped"
    journal = "".join(boot(day, "cron[9]: done" if day == 15 else clean) for day in range(1, 20))
    (incident,) = explained(journal).incidents
    assert (incident.signature, time.localtime(incident.time).tm_mday) == ("sudden-stop", 15)


def test_an_unexplained_fault_is_not_blamed_on_another_jobs_full_memory():
    pipeline = Pipeline()
    pipeline.write(FULL, "a.log")
    pipeline.write(LAUNCH, "b.log", at=1)
    assert len(pipeline.failures) == 2


@pytest.mark.parametrize("second", [FULL.replace("1.00", "3.50"), "Segmentation fault (core dumped)\n"])
def test_another_process_that_fails_a_little_later_is_its_own_incident(second):
    pipeline = Pipeline()
    pipeline.write(FULL, "a.log", job=Job(pid=1))
    pipeline.write(second, "b.log", at=6, job=Job(pid=2))
    assert sorted(incident.job.pid for incident in pipeline.failures) == [1, 2]


def test_ranks_that_die_together_are_one_incident():
    pipeline = Pipeline()
    for rank in range(4):
        pipeline.write(FULL, f"rank{rank}.log", at=rank / 2, job=Job(pid=rank + 1))
    assert len(pipeline.failures) == 1


def test_an_xid_does_not_swallow_another_jobs_full_memory():
    pipeline = Pipeline()
    pipeline.kernel(xid(31))
    pipeline.write(FULL, at=6)
    assert {incident.cause for incident in pipeline.failures} == {"program_fault", "gpu_out_of_memory"}


def test_an_incident_that_turns_out_to_be_part_of_another_is_still_found_by_its_id():
    pipeline = Pipeline()
    pipeline.write(LAUNCH, "a.log")
    pipeline.write(LAUNCH.replace("unspecified launch failure", "uncorrectable ECC error"), "b.log", at=50)
    shown = [incident.id for incident in pipeline.incidents]
    pipeline.kernel(xid(48), at=25)
    (incident,) = pipeline.incidents
    assert [find_incident(pipeline.database.connection, name).id for name in shown] == [incident.id] * 2


def recorded(pipeline, name, start=-60, card=1, end=None, exit_code=None, host="box", command=None, **status):
    """Tells of a job whose log is NAME.log, on the card at bus 4N."""
    uuid = f"GPU-{host}-{card}"
    inventory = GpuInventory(time=[NOW - 900], gpu_uuid=[uuid], gpu_index=[card], pci=[f"0000:4{card}:00.0"])
    job = Job(
        id=name, pid=(pid := 1000 + sum(name.encode())), command=command or f"python {name}.py", start=NOW + start
    )
    status = {"ranks": [Rank(pid=pid, gpus=[uuid], rank=status.pop("rank", None))], "logs": [f"{name}.log"]} | status
    ending = {"end": NOW + end, "exit_code": exit_code} if end is not None else {"seen": NOW}
    pipeline.send([inventory, JobStatus(job=job, **status | ending)], host)
    return pid


def ended_jobs(pipeline):
    return sorted((each.cause, sorted(job.id for job in each.jobs)) for each in pipeline.failures)


def test_a_strangers_error_is_not_the_cause_of_several_silent_deaths():
    pipeline = Pipeline()
    for card, name in enumerate("abc"):
        recorded(pipeline, name, card=card, end=card / 10, exit_code=1)
    pipeline.write(CRASH, "stranger.log", at=3.5)
    assert [len(each.jobs) for each in pipeline.failures] == [1, 1, 1]


def test_a_fault_on_one_card_does_not_swallow_the_loss_of_another():
    pipeline = Pipeline()
    pipeline.kernel(xid(48))
    pipeline.kernel(xid(79, bus=42), at=87)
    assert [(each.cause, each.gpu.pci) for each in pipeline.failures] == [
        ("gpu_lost", "0000:42:00.0"),
        ("gpu_memory_error", "0000:41:00.0"),
    ]


@pytest.mark.parametrize("code", [79, 119])
def test_the_process_that_called_a_dead_driver_is_not_taken_for_the_job(code):
    pipeline = Pipeline()
    pid = recorded(pipeline, "train", end=2, exit_code=1)
    pipeline.kernel(xid(code).replace("name=python", "name=nvidia-smi"))
    pipeline.write(LAUNCH, "train.log", at=1)
    (incident,) = pipeline.incidents
    assert (incident.job.id, incident.job.pid, incident.culprits) == ("train", pid, [])


LOST = "NVRM: Xid (PCI:0000:41:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.\n"


@pytest.mark.parametrize("later_s", [10, 25, 100])
@pytest.mark.parametrize("error", [ILLEGAL, LAUNCH, "Segmentation fault (core dumped)\n"])
def test_a_job_that_died_of_its_own_xid_is_not_filed_under_a_later_loss_of_the_card(error, later_s):
    pipeline = Pipeline()
    pid = recorded(pipeline, "train", end=1, exit_code=1)
    pipeline.kernel(xid(13).replace("77", str(pid)))
    pipeline.write(error, "train.log")
    pipeline.kernel(LOST, at=later_s)
    assert ended_jobs(pipeline) == [("gpu_lost", []), ("program_fault", ["train"])]


@pytest.mark.parametrize("error", [ILLEGAL, LAUNCH])
def test_nor_is_it_in_saved_logs(error):
    pipeline = Pipeline(saved=True)
    pipeline.write(f"May 10 10:00:00 box kernel: {xid(13)}May 10 10:00:20 box kernel: {LOST}", "kern.log")
    pipeline.write(f"2026-05-10 10:00:00 {error}")
    assert {each.cause: sorted(line.source for line in each.story) for each in pipeline.failures} == {
        "program_fault": ["app.log", "kern.log"],
        "gpu_lost": ["kern.log"],
    }


@pytest.mark.parametrize(
    ("source", "death", "later_s", "host", "causes"),
    [
        ("kernel", "Out of memory: Killed process 77 (python) total-vm:9kB\n", 60, "box", ["host_out_of_memory"]),
        ("app.log", ILLEGAL, 20, "box", ["program_fault"]),
        ("app.log", "Killed\n", 20, "box", ["killed"]),
        ("app.log", TIMEOUT, 300, "box", ["collective_timeout"]),
        ("app.log", TIMEOUT, 600, "other", ["collective_timeout"]),
        ("kernel", xid(13), 2, "box", []),
        ("app.log", LAUNCH, 20, "box", []),
        ("app.log", TIMEOUT, 20, "box", []),
    ],
)
def test_a_lost_card_explains_an_earlier_death_only_if_it_may_have_been_noticed_late(
    source, death, later_s, host, causes
):
    pipeline = Pipeline()
    (pipeline.kernel if source == "kernel" else pipeline.write)(death)
    pipeline.kernel(LOST, at=later_s, host=host)
    assert sorted(each.cause for each in pipeline.failures) == sorted([*causes, "gpu_lost"])


def test_xids_that_name_no_process_do_not_join_the_jobs_that_follow_each_other_on_a_card():
    pipeline, nvml = Pipeline(), Notices("nvml")
    for at, (name, code) in enumerate([("a", 43), ("b", 31), ("c", 43)]):
        recorded(pipeline, name, start=3 * at - 1, end=3 * at + 0.5, exit_code=1)
        signal = xid_signal(code)
        signal.fields["pci"] = "0000:41:00.0"
        notice = nvml.say(f"GPU 1 reported Xid {code}", signal)
        notice.lines[0].time = NOW + 3 * at
        pipeline.send([notice])
        pipeline.write(LAUNCH, f"{name}.log", at=3 * at)
    assert ended_jobs(pipeline) == [("program_fault", [name]) for name in "abc"]


def test_an_earlier_processs_xid_does_not_explain_a_segfault():
    pipeline = Pipeline()
    pipeline.kernel(xid(31), at=-20)
    recorded(pipeline, "train", start=-10, end=0, exit_code=-11)
    assert [(each.signature, [job.id for job in each.jobs]) for each in pipeline.failures] == [
        ("xid-31", []),
        ("segfault", ["train"]),
    ]


def test_many_logs_with_different_errors_are_as_many_incidents():
    pipeline = Pipeline(saved=True)
    for number in range(60):
        pipeline.write(CRASH.replace("KeyError: 1", f"KeyError: 'field_{number}'"), f"{number}.log")
    assert [each.count for each in pipeline.failures] == [1] * 60


def test_a_rerun_that_fails_at_once_in_another_way_leads():
    pipeline = explained(CRASH + "loading\n" + CRASH.replace("KeyError: 1", "NameError: name 'x' is not defined"))
    assert [each.title for each in pipeline.failures] == ["NameError: name 'x' is not defined", "KeyError: 1"]


@pytest.mark.parametrize("error", [CRASH, FULL, ILLEGAL, "fatal: the shard list is empty\n"])
@pytest.mark.parametrize("start", [0.1, 0.2])
def test_the_first_steps_of_a_quick_rerun_are_not_the_dead_jobs(error, start):
    def verdicts(rerun):
        pipeline = Pipeline()
        recorded(pipeline, "a", logs=["train.log"])
        pipeline.write(training(40), "train.log", at=-1)
        pipeline.write(error, "train.log")
        if rerun:
            recorded(pipeline, "b", start=start, logs=["train.log"])
            for step in range(10):
                pipeline.write(training(1, step), "train.log", at=0.2 + step / 20)
        recorded(pipeline, "a", end=0.15, exit_code=1, logs=["train.log"])
        pipeline.write("", "train.log", at=5, silence=True)
        return [(each.severity, each.title, [job.id for job in each.jobs]) for each in pipeline.incidents]

    (alone,) = verdicts(rerun=False)
    assert verdicts(rerun=True) == [alone]


def test_the_lines_of_a_kernels_threads_are_one_failure():
    thread = "Indexing.cu:9: index: block: [{0},0,0], thread: [{0},0,0] Assertion `index < size` failed.\n"
    log = "".join(map(thread.format, range(1020))) + "RuntimeError: CUDA error: device-side assert triggered\n"
    assert [each.count for each in explained(log).incidents] == [1]


def test_the_parts_of_a_job_on_two_hosts_are_one_job_and_its_rerun_is_another():
    pipeline = Pipeline()
    for name, host, rank, start in [
        ("a0", "n1", 0, -60),
        ("a1", "n2", 1, -59),
        ("b0", "n1", 0, 20),
        ("b1", "n2", 1, 21),
    ]:
        recorded(pipeline, name, start, end=start + 65, exit_code=1, host=host, rendezvous="n1:29500", rank=rank)
    pipeline.write(f"[rank1]: {FULL}", "a1.log", host="n2")
    pipeline.write(TIMEOUT, "a0.log", host="n1", at=4)
    assert pipeline.database.rows("SELECT id, hosts, cause FROM jobs ORDER BY id") == [
        ("a0", ["n1", "n2"], "gpu_out_of_memory"),
        ("b0", ["n1", "n2"], "program_error"),
    ]
    first = next(each for each in pipeline.failures if each.job.id == "a0")
    assert ([(each.rank, each.host) for each in first.culprits], first.victims) == ([(1, "n2")], ["n1"])


@pytest.mark.parametrize(
    ("last_line", "severities", "outcome"),
    [
        (" 40%|####  | 40/100 [00:10<00:15, 4.0it/s]", ["failure"], "failed"),
        ("step 40 loss 2.1", ["warning"], "unknown"),
        ("100%|######| 100/100 [00:25<00:00, 4.0it/s]", [], "unknown"),
        ("saved model.pt", [], "unknown"),
    ],
)
def test_a_job_that_vanishes_in_mid_step_says_so(last_line, severities, outcome):
    pipeline = Pipeline()
    recorded(pipeline, "train")
    pipeline.write(training(30) + last_line + "\n", "train.log", ended=True)
    recorded(pipeline, "train", end=1)
    assert [(each.severity, each.confidence, each.time) for each in pipeline.incidents] == [
        (severity, "possible", NOW + 1) for severity in severities
    ]
    assert pipeline.database.rows("SELECT outcome FROM jobs") == [(outcome,)]


def test_the_evidence_begins_with_the_job():
    pipeline = Pipeline()
    recorded(pipeline, "train", start=-10, end=1, exit_code=1)
    times = [NOW - age for age in range(100, 0, -1)]
    watts = [700 if time < NOW - 10 else 120 for time in times]
    pipeline.send([GpuSamples(time=times, gpu_uuid=["GPU-box-1"] * 100, power_w=watts, temperature_c=[50] * 100)])
    pipeline.write(LAUNCH, "train.log")
    (incident,) = pipeline.incidents
    assert "drawing 120 W" in " ".join(each.text for each in incident.evidence)
    assert lead_up(pipeline.database.connection, incident).start == NOW - 10


def test_a_job_stays_listed_once_it_is_archived():
    pipeline = Pipeline()
    recorded(pipeline, "train", end=1, exit_code=-9)
    before = pipeline.database.rows("FROM jobs")
    JobStore(pipeline.database).archive(time.time() + 3 * 3600)
    assert (pipeline.database.rows("FROM state.jobs"), pipeline.database.rows("FROM jobs")) == ([], before)
