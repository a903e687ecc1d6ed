"""Timestamps in the spellings that logs use, many without a year or a zone."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from gpuwhy_tailer.parsing.alternatives import Alternatives

_MONTH_S = 31 * 86400
# The journal and syslog write month names in the machine's language.
_MONTHS = {
    name: number
    for number, names in enumerate(
        (
            "jan ene gen sty led янв січ oca tam",
            "feb fév fev lut úno фев лют şub hel",
            "mar mär mrz mrt már bře мар бер maa",
            "apr avr abr kwi ápr dub апр кві nis huh",
            "may mai mag mei maj máj kvě мая май тра tou",
            "jun juin giu cze jún čen июн чер haz kes",
            "jul juil lug lip júl čec июл лип tem hei",
            "aug aoû ago sie srp авг сер ağu elo",
            "sep set wrz sze zář сен вер eyl syy",
            "oct okt ott out paź říj окт жов eki lok",
            "nov lis ноя лис kas",
            "dec déc dez dic des gru pro дек гру ara jou",
        ),
        1,
    )
    for name in names.split()
}
_CLOCK = r"(?P<H>\d\d):(?P<M>\d\d):(?P<S>\d\d)(?:[.,](?P<fraction>\d{1,9}))?"
_CLOCK_OF_12 = _CLOCK.replace(r"<H>\d\d", r"<H>\d\d?") + r" (?P<half>[AP])M"
_ZONE = r"(?: ?(?P<zone>Z\b|UTC\b|GMT\b|[+-]\d\d:?\d\d\b))?"
_NAME = r"(?P<name>[^\W\d]{3,5}|\d\d?[月월])"
_SPELLINGS = Alternatives(
    rf"(?:[A-Z][a-z]{{2}} )?(?P<year>\d{{4}})[-/](?P<month>\d\d)[-/](?P<day>\d\d)(?:[T_:-]| - | ){_CLOCK}{_ZONE}",
    r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d) (?P<H>\d\d):(?P<M>\d\d)",
    rf"(?:[^\W\d]{{2,3}}\.? +)?{_NAME}\.? +(?P<day>\d\d?) {_CLOCK}(?: (?P<year>20\d\d)\b)?",
    rf"(?P<month>\d\d)(?P<either>/)(?P<day>\d\d)/(?P<year>\d{{4}})[ -]{_CLOCK}(?![.,\d]* [AP]M)",
    rf"(?P<month>\d\d?)(?P<either>/)(?P<day>\d\d?)/(?P<year>\d{{4}}) {_CLOCK_OF_12}",
    rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>20\d\d) {_CLOCK}",
    rf"(?P<month>\d\d)[-/](?P<day>\d\d) {_CLOCK}",
    r"0000 00:00:(?P<epoch>\d{10}\.\d+)",
    rf"(?P<year>20\d\d)?(?P<month>\d\d?)(?P<day>\d\d) {_CLOCK}",
    r"(?P<epoch>1\d{9}\.\d{3,9})\b",
    r"\d\d:\d\d:\d\d(?:[.,-]\d{1,9})?",
)


def stamp_at(text: str, position: int) -> re.Match[str] | None:
    match = _SPELLINGS.match(text, position)
    return match if match and ("name" not in match.re.groupindex or _month(match["name"])) else None


def _month(name: str) -> int | None:
    return int(name[:-1]) if name[0].isdigit() else _MONTHS.get(name.lower()[:4]) or _MONTHS.get(name.lower()[:3])


def zone_of(stamp: re.Match[str]) -> tzinfo | None:
    parts = stamp.groupdict()
    if not (zone := "Z" if parts.get("epoch") else parts.get("zone")):
        return None
    if zone[0] not in "+-":
        return UTC
    return timezone(int(zone[0] + "1") * timedelta(hours=int(zone[1:3]) % 24, minutes=int(zone[-2:]) % 60))


def seconds(stamp: re.Match[str], near: float, zone: tzinfo | None, day_first: bool = False) -> float | None:
    """Unix seconds, or None without a date. A missing year is the latest that is not over a month after `near`."""
    parts = stamp.groupdict()
    if "epoch" in parts:
        return float(parts["epoch"])
    if "day" not in parts:
        return None
    month, day = _month(parts["name"]) or 0 if "name" in parts else int(parts["month"]), int(parts["day"])
    if month > 12 or (day_first and "either" in parts and day <= 12):
        month, day = day, month
    latest = datetime.fromtimestamp(near + _MONTH_S, UTC)
    year = int(parts.get("year") or latest.year - ((month, day) > (latest.month, latest.day)))
    hour, minute, second = (int(parts.get(name) or 0) for name in "HMS")
    if "half" in parts:
        hour = hour % 12 + 12 * (parts["half"] == "P")
    try:
        moment = datetime(year, month, day, hour, minute, second, tzinfo=zone_of(stamp) or zone)
        return moment.timestamp() + float(f"0.{parts.get('fraction') or 0}")
    except (ValueError, OverflowError, OSError):
        return None
