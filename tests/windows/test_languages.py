"""Code pages, error numbers and the order of a date."""

import re

import pytest

from gpuwhy import Refusal
from gpuwhy_schemas.text import decode
from rig.diagnosing import catalogue, training
from rig.windows import CRASH, explain

FIFTH_OF_MARCH = CRASH.replace(day=5).timestamp()
FAILURE = " ERROR RuntimeError: CUDA error: unspecified launch failure\n"


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("页面文件太小，无法完成操作。", "gbk"),
        ("分頁檔太小，無法完成操作。", "cp950"),
        ("ページング ファイルが小さすぎるため、この操作を完了できません。", "cp932"),
        ("이 작업을 완료하기 위한 페이징 파일이 너무 작습니다.", "cp949"),
        ("Файл подкачки слишком мал для завершения операции.", "cp1251"),
        ("Файл подкачки слишком мал для завершения операции.", "cp866"),
        ("Die Auslagerungsdatei ist zu klein, um diesen Vorgang durchzuführen.", "cp1252"),
        ("Plik stronicowania jest za mały do ukończenia tej operacji.", "cp1250"),
    ],
)
def test_the_number_decides_and_the_words_are_readable(tmp_path, words, encoding):
    line = f'OSError: [WinError 1455] {words} Error loading "torch\\lib\\cudnn64_9.dll" or one of its dependencies.'
    (incident,) = explain(tmp_path, f"█▌ 🚀\n{training(3000)}".encode() + line.encode(encoding)).incidents
    assert (incident.cause, incident.root_line.text) == ("host_out_of_memory", line)


@pytest.mark.parametrize("line", [b"RuntimeError: CUDA error: out of memory %c on device", b"%c loss 0.3 at 60 %cC"])
def test_stray_bytes_are_not_letters_of_another_alphabet(line):
    for byte in range(0x80, 0x100):
        text = decode(line.replace(b"%c", bytes([byte])))
        assert re.fullmatch(re.escape(line.decode()).replace("%c", "[\x80-\u02ff\u2000-\u2122\ufffd]"), text)


def test_a_lone_sign_and_a_cut_bar_stay_what_they_are():
    assert decode(b"GPU 0 is at 96 \xb0C") == "GPU 0 is at 96 °C"
    assert decode(b"33%|\xe2\x96Killed").endswith("Killed")


def test_damaged_utf_8_stays_utf_8():
    assert decode("loss 损".encode()[:-1]) == "loss \ufffd"
    assert decode("开始训练".encode() + b"\xff ok") == "开始训练\ufffd ok"


@pytest.mark.parametrize(
    "line",
    [
        "allocated 3221225477 bytes",
        "total memory: 3221225773.5 KiB",
        "commit 4f887a0005e1 checked out",
        "commit 4f887a0006e1 checked out",
        "Device lost: Destroyed: Device was destroyed.",
        "vulkan: registered the device lost callback",
        "bluetooth: device lost, scanning again",
        "the server stopped responding and has been restarted",
        "The printer driver stopped responding and has been restarted",
        "error 14553 in the parser",
    ],
)
def test_a_likeness_is_no_windows_error(line):
    assert catalogue().match(line) is None


def readings(day):
    rows = (f"{day} 21:19:{second:02};0;96;30 %\n" for second in range(42))
    return "timestamp;index;temperature.gpu;fan.speed [%]\n" + "".join(rows)


@pytest.mark.parametrize(
    ("logged", "sampled"),
    [
        ("2026-03-05", "05/03/2026"),
        ("2026-03-05", "03/05/2026"),
        ("Mar  5", "05/03/2026"),
        ("05.03.2026", "05/03/2026"),
        ("05/03/2026", "2026/03/05"),
        ("03/05/2026", "2026/03/05"),
    ],
)
def test_another_input_settles_the_order_of_a_date(tmp_path, logged, sampled):
    result = explain(tmp_path, f"{logged} 21:19:41{FAILURE}", readings(sampled))
    assert (result.incidents[0].cause, result.incidents[0].time, result.notes) == ("overheating", FIFTH_OF_MARCH, [])


@pytest.mark.parametrize("earlier", ["25/02/2026", "04/03/2026"])
def test_a_file_s_other_dates_settle_it(tmp_path, earlier):
    result = explain(tmp_path, f"{earlier} 10:00:00 started\n{training(3000)}05/03/2026 21:19:41{FAILURE}")
    assert (result.incidents[0].time, result.notes) == (FIFTH_OF_MARCH, [])


def test_an_order_that_changes_nothing_is_only_noted(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuwhy.inputs.date_order.NEAR_DAYS", -1)  # Or today's date could settle it.
    result = explain(tmp_path, f"05/03/2026 21:19:41{FAILURE}", readings("05/03/2026"))
    assert result.incidents[0].cause == "overheating"
    assert "were read as month/day" in result.notes[0]


def test_an_order_that_would_change_the_verdict_is_not_guessed(tmp_path):
    with pytest.raises(Refusal, match="the other files fit both"):
        explain(tmp_path, f"2026-03-05 21:19:41{FAILURE}2026-05-03 21:19:41{FAILURE}", readings("05/03/2026"))
