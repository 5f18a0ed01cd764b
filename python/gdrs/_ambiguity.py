"""Text that is probably not meant as a category: numbers or dates that were never parsed, and ids."""

import re
from collections.abc import Mapping

from gdrs import _core
from gdrs._table import quoted

# With fewer rows than this, a real category may well differ in each.
FEWEST_IDS = 20
# The share of the rows, or of the levels, that may be typing errors. Markers of a gap, such as "?", are not counted.
_STRAYS = 0.1
# Levels that are looked at. A column with more is judged by an even sample of them.
_SAMPLE = 200

_DIGITS = r"(\d{1,3}([,. ']\d{3})+|\d+)?[.,]?\d+(e[-+]?\d+)?"
_NUMERAL = re.compile(rf"[-+(]?[$€£¥]? ?[-+]?{_DIGITS}\.? ?[%$€£¥]?\)?", re.IGNORECASE)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = "|".join(
    [
        r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}",
        # With a short year, dots must not make a date of a version such as 1.2.10.
        r"\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d",
        r"(19|20)\d\d[-/](0\d|1[0-2])",
        rf"\d\d?[- ]{_MONTH}[- ]\d{{2,4}}",
        rf"{_MONTH} \d\d?,? \d{{4}}",
    ]
)
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|gmt|[-+]\d\d:?(\d\d)?)?"
_MOMENT = re.compile(rf"({_DAY})([t, ]+{_CLOCK})?|{_CLOCK}", re.IGNORECASE)
# Longer than any numeral or date.
_LONGEST = 50


def check(schema: _core.Schema, rows_with_text: Mapping[str, int], rows: int) -> None:
    """Refuses, in one message, each of these text columns that is ambiguous."""
    causes = {name: cause for name, filled in rows_with_text.items() if (cause := _cause(schema, name, filled, rows))}
    if causes:
        listed = "".join(f"\n- {quoted(name)} {cause}" for name, cause in causes.items())
        raise ValueError(
            f"X has text that may not be meant as a category:{listed}\n"
            f"If it is meant so, give categorical=[{', '.join(map(quoted, causes))}]"
        )


def _cause(schema: _core.Schema, name: str, filled: int, rows: int) -> str | None:
    count, sample = schema.sample(name, _SAMPLE)
    written = dict(sample)
    for pattern, what, cure in ((_NUMERAL, "numerals", "numbers"), (_MOMENT, "dates or times", "dates or times")):
        others = [level for level in written if len(level) > _LONGEST or not pattern.fullmatch(level)]
        if written and min(len(others) / len(written), _share(others, written)) <= _STRAYS:
            example = next(level for level in written if level not in others)
            stray = f", though not {quoted(others[0])}" if others else ""
            return f"is nearly all {what} as text, such as {quoted(example)}{stray}: convert it to {cure}"
    if count == filled >= max(FEWEST_IDS, rows / 2):
        return "differs in every row, like an id: drop it"
    return None


def _share(levels: list[str], weights: dict[str, float]) -> float:
    return sum(weights[level] for level in levels) / sum(weights.values())
