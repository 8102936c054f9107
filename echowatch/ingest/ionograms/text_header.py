"""The settings and the time in the lines above a table."""

import re
from datetime import UTC, datetime

from echowatch.errors import BadInput
from echowatch.ingest.timestamps import WrittenTime, parse_time

MAX_HEADER_LINES = 60
_CLOCK = re.compile(r"\d:\d\d")
_NUMERIC_DATE = re.compile(r"(?<![\d./-])(\d\d?)[./-](\d\d?)[./-]\d\d")
_DAY_OF_YEAR = re.compile(r"\(\d+\)")


def setting(header: list[str], name: str) -> str | None:
    """Return the value that a header gives for a name."""
    pattern = re.compile(rf'\W*{name}(?: \([^)]+\))?[\s:=,;"]+(.*)', re.IGNORECASE)
    values = (match[1].strip('",;\t ') for line in header if (match := pattern.match(line)))
    return next(values, None)


def is_time_line(line: str) -> bool:
    """Return whether the line gives a time and is not a remark."""
    is_remark = re.match(r"\W*[A-Za-z]{3,}\W+[A-Za-z]{2}", line) is not None or line.startswith("#")
    return _CLOCK.search(line) is not None and not is_remark


def header_time(text: str, header_label: str) -> WrittenTime:
    """Parse a whole date and time. `header_label` is the zone to use if the text names none."""
    text = re.sub(r'[";\t]|,(?!\d{3}\b)', " ", _DAY_OF_YEAR.sub(" ", text)).strip()
    if (short := _NUMERIC_DATE.search(text)) and int(short[2]) != int(short[1]) <= 12 >= int(short[2]):
        raise BadInput(f"the date in {text!r} could be day first or month first: write it year first")
    try:
        # Two different defaults expose a date or an hour that the text leaves out.
        first, second = (parse_time(text, datetime(2000 + n, n, n, n, tzinfo=UTC)) for n in (1, 3))
    except (ValueError, OverflowError) as error:
        raise BadInput(f"{text!r} is not a date and time") from error
    if first != second:
        raise BadInput(f"{text!r} is not a whole date and time")
    return first._replace(label=first.label or header_label)
