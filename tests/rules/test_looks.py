import pytest

from gpuwhy_bus.spool import Spool
from gpuwhy_correlator import correlator
from gpuwhy_correlator.incidents.rule_schedule import QUICK_S, THOROUGH_S, RuleSchedule
from gpuwhy_schemas.logs import Excerpt, Line, Signal
from gpuwhy_schemas.telemetry import GpuSamples
from rig.scenes import T, said, step


def sample(at=0, **readings):
    resting = {"temperature_c": 35, "power_w": 20, "utilization_percent": 0, "ecc_uncorrected": 0}
    return GpuSamples.of([{"time": T + at, "gpu_uuid": "GPU-0"} | resting | readings])


def look(schedule, now):
    assert schedule.due(now)
    schedule.start(now, lambda: None)
    return schedule.findings(wait=True)


def test_a_quick_look_tells_the_whole_story_of_a_card_with_news(scene):
    schedule = RuleSchedule(scene.database)
    look(schedule, T - QUICK_S)
    scene.card(times=range(-600, 1), temperature_c=step(65, 95, -500))
    assert not schedule.due(T - 1)
    assert [(warning.cause, warning.time) for warning in look(schedule, T)] == [("overheating", T - 500)]


def test_the_thorough_look_finds_what_came_too_late_for_a_quick_one(scene):
    schedule = RuleSchedule(scene.database)
    look(schedule, T - QUICK_S)
    scene.card(ecc_uncorrected=step(0, 1, -200))
    assert look(schedule, T) == []
    assert [warning.cause for warning in look(schedule, T + THOROUGH_S)] == ["gpu_memory_error"]


@pytest.mark.parametrize("asked", [True, False])
def test_readings_from_after_a_failure_count_on_request_or_once_complete(scene, monkeypatch, asked):
    scene.card(ecc_uncorrected=0)
    spool, subject = Spool(None, "box"), correlator.Correlator(scene.database)

    def send(body):
        spool.publish([body])
        subject.take(event for _, event in spool.read())
        return subject.commit(settle=False)

    signal = Signal(signature="launch", role="cause", cause="gpu_fault", fatal=True, ambiguous=True, title="Failed")
    send(Excerpt(source="app.log", stream="s", lines=[Line(number=1, time=T, text="failed", signal=signal)]))
    subject.commit()
    assert send(sample(3, ecc_uncorrected=1)) == []
    if not asked:
        monkeypatch.setattr(correlator.time, "monotonic", lambda now=correlator.time.monotonic: now() + 11)
    assert subject.urgent != asked
    (revised,) = subject.commit(settle=asked)
    assert "1 more uncorrected ECC error" in said(revised)


def test_in_a_burst_a_new_failure_goes_first_and_every_other_gets_its_readings(scene, monkeypatch):
    scene.card(ecc_uncorrected=0)
    spool, subject, clock = Spool(None, "box"), correlator.Correlator(scene.database), [0]
    monkeypatch.setattr(correlator.time, "monotonic", lambda: clock[0])

    def send(*bodies, after_s=0):
        clock[0] += after_s
        spool.publish(bodies)
        subject.take(event for _, event in spool.read())
        return subject.commit(settle=False)

    def failure(name):
        signal = Signal(signature=name, role="cause", cause="gpu_fault", fatal=True, title=name)
        return Excerpt(source=name, stream=name, lines=[Line(number=1, time=T, text=name, signal=signal)])

    burst = {incident.id for incident in send(*map(failure, "abcdefghij"))}
    assert (len(burst), send(sample(3, ecc_uncorrected=1))) == (10, [])
    assert [incident.title for incident in send(failure("new"), after_s=2)] == ["new"]
    turns = [{incident.id for incident in send(after_s=10)} for _ in burst]
    assert (list(map(len, turns)), set().union(*turns)) == ([1] * 10, burst)
