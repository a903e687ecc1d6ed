import os
import statistics
import time
from itertools import pairwise
from types import SimpleNamespace

import pytest
from pynvml import c_nvmlSample_t, c_nvmlValue_t

from gpuwhy_collector.nvml import sampler
from gpuwhy_collector.nvml.bursts import PowerBuffer
from gpuwhy_schemas.jobs import JobStatus
from rig.nvml import BUSY, NO_PERMISSION, Nvml, Ramp, instance
from rig.recorder import wait_for

GIB = 2**30


def test_readings_arrive_in_their_units(collector, nvml):
    scripted = {
        "temperature_c": 71,
        "power_w": 312.5,
        "fan_target_percent": 60,
        "fan_manual": True,
        "memory_temperature_c": 80,
        "power_limit_w": 400,
        "utilization_percent": 97,
        "memory_utilization_percent": 41,
        "memory_used_bytes": 20 * GIB,
        "sm_clock_mhz": 2520,
        "memory_clock_mhz": 10501,
        "clock_event_reasons": 0x60,
        "thermal_slowdown_ms": 1500,
        "ecc_corrected": 7,
        "ecc_uncorrected": 2,
        "remapped_rows": 3,
        "remap_pending": True,
        "remap_failed": False,
        "pcie_generation": 3,
        "pcie_width": 8,
        "pcie_replays": 12,
        "pcie_errors": 1,
    }
    nvml.set(1, **scripted, fan_percent=60, second_fan_percent=5)
    collector.start()
    uuid = nvml.cards[1]["uuid"]
    sample = collector.row("gpu_samples", gpu_uuid=uuid)
    assert {name: sample[name] for name in scripted} == scripted
    assert sample["fan_percent"] == 5
    card = collector.row("gpu_inventory", gpu_uuid=uuid)
    assert (card["gpu_index"], card["pci"], card["driver_version"]) == (1, "0000:02:00.0", "570.86.15")
    assert (card["slowdown_temperature_c"], card["memory_total_bytes"]) == (95, 24 * GIB)
    assert (card["min_power_limit_w"], card["max_power_limit_w"]) == (150, 600)


def test_what_a_card_lacks_is_null_and_limits_come_from_margins(collector, nvml):
    nvml.set(0, fans=None, fan_percent=None, power_w=None, shutdown_c=None, slowdown_c=None, max_operating_c=None)
    nvml.set(0, temperature_c=34, margin_c=53, max_operating_margin_c=0, slowdown_margin_c=-2, shutdown_margin_c=-8)
    collector.start()
    sample = collector.row("gpu_samples", temperature_c=34)
    assert [sample[name] for name in ("power_w", "fan_percent", "fan_manual", "ecc_corrected")] == [None] * 4
    card = collector.row("gpu_inventory", gpu_index=0)
    assert [card[f"{limit}_temperature_c"] for limit in ("max_operating", "slowdown", "shutdown")] == [87, 89, 95]


def test_a_library_with_few_symbols_is_enough(collector, nvml):
    calls = "Count_v2 HandleByIndex_v2 UUID Temperature PowerUsage FanSpeed MemoryInfo CurrentClocksThrottleReasons"
    old = Nvml(nvml.folder, only=["nvmlInitWithFlags", *(f"nvmlDeviceGet{name}" for name in calls.split())])
    old.set(0, clock_event_reasons=4)
    collector.start()
    sample = collector.row("gpu_samples", temperature_c=35, power_w=20, fan_percent=45, clock_event_reasons=4)
    assert (sample["memory_used_bytes"], sample["utilization_percent"]) == (2**20, None)
    assert collector.health("nvml", "working")


def test_the_pace_follows_the_work(collector, nvml):
    def step(times):
        return statistics.median(later - earlier for earlier, later in pairwise(times))

    def times(**wanted):
        return [row["time"] for row in collector.rows("gpu_samples", gpu_uuid=nvml.cards[0]["uuid"], **wanted)]

    collector.start()
    wait_for(lambda: len(times()) >= 4)
    assert step(times()) > 0.9
    nvml.set(0, **BUSY)
    wait_for(lambda: len(times(utilization_percent=98)) >= 20)
    assert step(times(utilization_percent=98)) < 0.5
    assert all(len(set(batch.time)) <= 3 for batch in collector.bodies("gpu_samples")[-5:])


def test_busy_cards_get_ten_samples_and_four_reports_a_second(monkeypatch):
    def wait(seconds):
        clock.now += seconds
        running.stopping = clock.now > 60

    clock, samples, reports = SimpleNamespace(now=0), [], []
    monkeypatch.setattr(sampler, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(sampler, "take_standard_output", lambda: os.open(os.devnull, os.O_WRONLY))
    running = sampler.Sampler()
    card = SimpleNamespace(read_utilization=lambda: None)
    running._watches = [SimpleNamespace(answering=True, identity={}, card=card, in_use=lambda: True, periodic_reads=[])]
    running._told_to_stop = SimpleNamespace(wait=wait)
    running._sample = lambda *_: samples.append(clock.now)
    running._send = lambda *_: reports.append(clock.now)
    running._loop()
    running._output.close()
    assert (len(samples), len(reports)) == (pytest.approx(600, abs=1), pytest.approx(240, abs=1))
    assert set(reports) <= set(samples)
    assert max(later - earlier for earlier, later in pairwise(reports)) == pytest.approx(0.25)


def test_a_burst_between_two_samples_is_kept(collector, nvml):
    def ranges(card):
        rows = collector.rows("gpu_samples", gpu_uuid=nvml.cards[card]["uuid"])
        return [(row["power_min_w"], row["power_max_w"]) for row in rows]

    nvml.set(0, **BUSY | {"power_w": 450.5}, power_buffer=[{"w": 126.7}, {"w": 942.2}, *[{"w": 450.5}] * 23])
    collector.start()
    wait_for(lambda: (126, 943) in ranges(0) and (450, 451) in ranges(0))
    assert set(ranges(0)) <= {(126, 943), (126, 451), (450, 943), (450, 451), (None, None)}
    assert set(ranges(1)) == {(None, None)}

    nvml.set(0, power_buffer=None, power_w=333)
    collector.row("gpu_samples", power_w=333, power_max_w=None)
    assert {row["power_w"] for row in collector.rows("gpu_samples")} <= {126.7, 942.2, 450.5, 333, 20}


def test_what_a_card_lacks_is_asked_for_once_but_what_it_had_is_asked_again(collector, nvml):
    def samples_come(count):
        goal = len(collector.rows("gpu_samples")) + count
        wait_for(lambda: len(collector.rows("gpu_samples")) > goal)

    for index in (0, 1):
        nvml.set(index, **BUSY | {"sm_clock_mhz": None}, fans=None, fan_percent=None)
    collector.start()
    samples_come(10)
    refused = nvml.refused
    samples_come(60)
    assert nvml.refused == refused > 0

    nvml.set(0, temperature_c=None)
    collector.row("gpu_samples", temperature_c=None)
    nvml.set(0, temperature_c=66)
    assert collector.row("gpu_samples", temperature_c=66)


def test_each_buffered_reading_goes_to_one_sample_even_if_the_clock_is_set_back():
    def ranges(*times):
        rows = [{"time": each, "power_w": 300} for each in times]
        buffer.add_ranges(rows)
        return [(row.get("power_min_w"), row.get("power_max_w")) for row in rows]

    def samples(name, kind, given):
        (since_us,) = given
        readings = (c_nvmlSample_t(round(at * 1e6), c_nvmlValue_t(uiVal=1000 * w)) for at, w in buffered.items())
        return 1, [reading for reading in readings if reading.timeStamp > since_us]

    buffer, now = PowerBuffer(SimpleNamespace(get=samples)), time.time() - 10
    buffered = {now - 1.5: 999, now - 0.02: 100, now + 0.02: 700, now + 0.21: 800}
    assert ranges(now, now + 0.1, now + 0.2) == [(100, 300), (300, 700), (300, 800)]
    buffered[now + 0.35] = 200
    assert ranges(now + 0.3, now + 0.4) == [(None, None), (200, 300)]
    buffered = {now + 3600: 500}
    assert ranges(now + 3600) == [(300, 500)]
    buffered = {now + 1: 600}
    assert ranges(now + 1) == [(300, 600)]


def test_a_stop_keeps_the_held_samples_and_shuts_nvml_down(collector, nvml):
    collector.start()
    collector.row("gpu_samples")
    nvml.set(0, temperature_c=41)
    calls = nvml.calls
    wait_for(lambda: nvml.calls > calls + 60)
    collector.stop()
    assert collector.rows("gpu_samples", temperature_c=41)
    assert nvml.attached == 0
    states = [beat.state for beat in collector.bodies("heartbeat")]
    assert (states[0], states[-1]) == ("started", "stopped")


def test_nvlink_is_read_per_link(collector, nvml):
    down = {"active": 0, "tx_bytes": 0, "rx_bytes": 0, "errors": 9}
    nvml.set(0, **BUSY, links=[{"active": 1, "tx_bytes": Ramp(0, 1e12, 600), "rx_bytes": 4096, "errors": 0}, down])
    collector.start()
    first = collector.row("readings", part="link 0", metric="nvlink_tx_bytes_total")
    assert collector.row("readings", first["time"], part="link 0", metric=first["metric"])["value"] > first["value"]
    assert collector.row("readings", part="link 0", metric="nvlink_rx_bytes_total")["value"] == 4096
    assert {row["metric"]: row["value"] for row in collector.rows("readings", part="link 1")} == {
        "nvlink_active": 0,
        "nvlink_tx_bytes_total": 0,
        "nvlink_rx_bytes_total": 0,
        "nvlink_errors_total": 9,
    }
    assert not collector.rows("readings", gpu_uuid=nvml.cards[1]["uuid"])


def test_mig_is_followed_through_a_reconfiguration(collector, nvml):
    job = {"pid": 4242, "memory_bytes": GIB, "gpu_instance": 1}
    layout = [instance(1, 3, sm_percent=40, processes=[job]), None, instance(5, 2, memory_used_bytes=GIB)]
    nvml.set(0, gpm=True, mig=layout, utilization_percent=None, nvmlDeviceGetComputeRunningProcesses_v3=NO_PERMISSION)
    nvml.set(0, nvmlDeviceGetComputeRunningProcesses_v2=NO_PERMISSION)
    nvml.set(1, gpm=True, graphics_percent=75)
    collector.start()
    assert collector.row("mig_instances", gpu_instance=1)["profile"] == "3g.30gb"
    assert collector.row("mig_instances", gpu_instance=5)["gpu_slices"] == 2
    assert collector.row("processes", **job)
    assert collector.row("readings", part="mig 5", metric="memory_used_bytes")["value"] == GIB
    assert collector.row("readings", part="mig 1", metric="sm_active_ratio")["value"] == 0.4
    assert collector.row("readings", part=None, metric="graphics_active_ratio")["value"] == 0.75
    assert len(collector.rows("mig_instances")) == 2

    nvml.set(1, **BUSY)
    nvml.set(0, mig=[instance(0, 7, sm_percent=90)])
    assert collector.row("readings", part="mig 0", metric="sm_active_ratio")["value"] == 0.9
    nvml.set(0, mig=None)
    assert collector.row("mig_instances", gpu_uuid=nvml.cards[0]["uuid"], gpu_instance=None)


def test_a_process_is_known_even_after_it_left_proc(collector, nvml):
    pod, container = "0b2c9f4e-11aa-4c3d-9e8f-5a6b7c8d9e0f", "ab12" * 16
    collector.write(
        {
            "proc/4242/comm": "python\n",
            "proc/4242/cmdline": "python\0train.py\0--api-key\0two words\0--lr\0",
            "proc/4242/environ": "SLURM_JOB_ID=981\0CUDA_VISIBLE_DEVICES=1,0\0",
            "proc/4242/status": "Name:\tpython\nUid:\t1007\t1007\t1007\t1007\n",
            "proc/4242/cgroup": f"0::/kubepods-pod{pod.replace('-', '_')}.slice/cri-containerd-{container}.scope\n",
            "etc/passwd": "root:x:0:0::/root:/bin/sh\nada:x:1007:100::/home/ada:/bin/sh\n",
            f"var/log/pods/research_trainer-0_{pod}/0.log": "",
        }
    )
    nvml.set(0, processes=[{"pid": 4242, "memory_bytes": GIB}], graphics=[{"pid": 7}])
    collector.start()
    row = collector.row("processes", pid=4242)
    assert (row["name"], row["user"], row["slurm_job"], row["visible_devices"]) == ("python", "ada", "981", "1,0")
    assert (row["container"], row["pod"]) == (container[:12], "research/trainer-0")
    assert row["command"].startswith("python train.py --api-key '***' --lr")
    assert collector.row("processes", pid=7, memory_bytes=None, user=None, command=None)
    assert [(each.job.pid, each.job.user, each.end) for each in collector.spool.retained(JobStatus)] == [
        (4242, "ada", None)
    ]

    (collector.folder / "proc/4242").rename(collector.folder / "gone")
    nvml.set(0, processes=[{"pid": 4242, "memory_bytes": 2 * GIB}])
    assert collector.row("processes", memory_bytes=2 * GIB)["user"] == "ada"
    nvml.set(0, processes=[])
    wait_for(lambda: collector.spool.retained(JobStatus)[0].end)


@pytest.mark.parametrize("column", ["name", "serial", "pci", "driver_version"])
def test_text_that_is_not_utf_8_costs_only_itself(collector, nvml, column):
    stray = "\udcf8\udc95"
    if column == "driver_version":
        nvml.driver(version=stray)
    else:
        nvml.set(0, **{column: stray})
    collector.start()
    assert collector.row("gpu_inventory", gpu_index=0)[column] is None
    assert collector.row("gpu_samples", gpu_uuid=nvml.cards[0]["uuid"])["temperature_c"] == 35


@pytest.mark.parametrize("early_535", [True, False])
def test_process_entries_of_either_size(collector, nvml, early_535):
    driver = Nvml(nvml.folder, early_535=early_535)
    processes = [{"pid": 4000 + number, "memory_bytes": number * GIB} for number in range(1, 26)]
    driver.set(0, processes=processes[:22], graphics=processes[22:])
    collector.start()
    collector.row("processes")
    assert {(row["pid"], row["memory_bytes"], row["gpu_instance"]) for row in collector.rows("processes")} == {
        (process["pid"], process["memory_bytes"], None) for process in processes
    }


def test_a_false_power_reading_does_not_make_an_idle_laptop_busy(collector, nvml):
    nvml.set(0, power_w=588, power_limit_w=80)
    collector.start()
    wait_for(lambda: len(collector.rows("gpu_samples", power_w=588)) >= 3)
    times = [row["time"] for row in collector.rows("gpu_samples", power_w=588)]
    assert times[2] - times[0] > 1.5


def test_a_slurm_job_is_known_when_neither_its_cgroup_nor_its_environment_names_it(collector, nvml):
    def stat(parent):
        return f"1 (a b) S {parent} " + "0 " * 48

    collector.write(
        {
            "proc/4242/stat": stat(4200),
            "proc/4242/cgroup": "0::/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0\n",
            "proc/4200/stat": stat(1),
            "proc/4200/cmdline": "slurmstepd: [981.0]\0",
        }
    )
    nvml.set(0, processes=[{"pid": 4242, "memory_bytes": GIB}])
    collector.start()
    assert collector.row("processes", pid=4242)["slurm_job"] == "981"
