"""Clock times and durations, which are numbers: 22:20, 10:20 PM, 1:02:03, 2h 50m, PT2H50M, 0 days 20:24:00.

pandas is no help here: it refuses 22:20 and 2 hrs, and takes PT1.5H for five hours and P1M for a minute.
"""

import re
import unicodedata
from collections.abc import Sequence
from statistics import median

_WORDS = {
    word: seconds
    for seconds, words in (
        (604_800, "w wk wks week weeks"),
        (86_400, "d day days"),
        (3600, "h hr hrs hour hours"),
        (60, "m min mins minute minutes"),
        (1, "s sec secs second seconds"),
        (0.001, "ms"),
    )
    for word in words.split()
}
#: The units of columns that name no single one, and what they count. A bare number means nothing there.
COUNTED_IN = {"h:mm": "hours", "m:ss": "minutes", "duration": "seconds"}

_AMOUNT = r"\d+(?:\.\d+|,\d\d?)?"
_PART = re.compile(rf"({_AMOUNT}) ?([a-z]+)")
_PARTS = re.compile(rf"(?:{_AMOUNT} ?[a-z]+\.?,? ?(?:and )?){{1,5}}")
_ISO = re.compile(rf"p(?:{_AMOUNT}[wd])*(?:t(?:{_AMOUNT}[hms])+)?")
_CLOCK = re.compile(
    r"(?:(?P<days>\d+) ?d(?:ays?)?,? \+?)?"
    r"(?P<lead>\d{1,6})(?::(?P<middle>[0-5]\d)(?::(?P<last>[0-5]\d))?(?:[.,](?P<fraction>\d+))?|(?= ?[ap]))"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
)


def seconds_in(unit: str) -> float | None:
    """The length of a column's unit, if it is one of time."""
    return _WORDS.get(COUNTED_IN.get(unit, unit.lower()))


def parse_duration(text: str, unit: str = "duration") -> float | None:
    """One cell, counted in the unit."""
    text = _tidied(text)
    sign, text = -1 if text.startswith("-") else 1, text.removeprefix("-")
    if clock := _CLOCK.fullmatch(text):
        seconds = _clock_seconds(clock, minutes_first=unit == "m:ss")
        if seconds is not None and clock["days"]:  # Python's sign is that of the days alone
            sign, seconds = 1, sign * int(clock["days"]) * _WORDS["day"] + seconds
    else:
        parts = _parts(text)
        seconds = sum(amount * _WORDS[word] for amount, word in parts) if parts else None
    length = seconds_in(unit)
    return None if seconds is None or length is None else sign * seconds / length


def duration_unit(texts: Sequence[str]) -> str:
    """The unit in which to count these cells, each of which is a time or a duration."""
    texts = [_tidied(text).removeprefix("-") for text in texts]
    clocks = [clock for clock in map(_CLOCK.fullmatch, texts) if clock and not clock["days"]]
    if len(clocks) == len(texts):
        return "m:ss" if _has_minutes_first(clocks) else "h:mm"
    words = {word for text in texts for _, word in _parts(text) or [(0, "")]}
    return max(sorted(words), key=len) if len(set(map(_WORDS.get, words))) == 1 and all(words) else "duration"


def _tidied(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).split()).strip('"')
    is_millions = text.endswith("M") and not re.search("[A-Za-z]", text[:-1])
    return "" if is_millions else text.lower()


def _parts(text: str) -> list[tuple[float, str]]:
    """The amounts and their units, or none if the text is anything else."""
    is_duration = _ISO.fullmatch(text) or _PARTS.fullmatch(text)
    parts = _PART.findall(text.replace("t", " ") if text.startswith("p") else text) if is_duration else []
    if not all(word in _WORDS for _, word in parts):
        return []
    return [(float(amount.replace(",", ".")), word) for amount, word in parts]


def _clock_seconds(clock: re.Match[str], minutes_first: bool) -> float | None:
    lead, middle, last = (int(clock[field] or 0) for field in ("lead", "middle", "last"))
    fraction = float(f"0.{clock['fraction'] or 0}")
    if clock["half"]:
        if lead > 12:
            return None
        lead = lead % 12 + 12 * (clock["half"] == "p")
    elif clock["last"] is None and (minutes_first or clock["fraction"]):
        return 60 * lead + middle + fraction
    return 3600 * lead + 60 * middle + last + fraction


def _has_minutes_first(clocks: Sequence[re.Match[str]]) -> bool:
    """Whether 12:10 is minutes and seconds, as beside 59:30, 3:45.2 or 1:02:03, but not 18:02:03."""
    short = [clock for clock in clocks if clock["last"] is None]
    if not short or any(clock["half"] for clock in clocks):
        return False
    largest = max(int(clock["lead"]) for clock in short)
    hours = [int(clock["lead"]) for clock in clocks if clock["last"]]
    if hours:
        return median(hours) < 6 or max(hours) < 24 < largest
    return 24 < largest < 60 or any(clock["fraction"] for clock in short)
