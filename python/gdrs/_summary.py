"""A table of coefficients and their errors, for a terminal and for a notebook."""

import dataclasses
import html
import math

from gdrs._printable import printable
from gdrs._rows import Array, Floats

# A longer name pushes its own numbers aside, and not those of every row.
_WIDEST_NAME = 60
# An exact fit has statistics of some 1e16, which are shorter with an exponent.
_LARGEST_FIXED = 1e6


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `summary` returns. Each array has one entry for each coefficient, the intercept first.

    `lower` and `upper` are the confidence limits at `level`. `statistic` is `coef / std_error`, and `p_value` is
    two-sided. A coefficient that the rows cannot pin down has NaN in all but `coef`.
    """

    names: Array
    coef: Floats
    std_error: Floats
    statistic: Floats
    p_value: Floats
    lower: Floats
    upper: Floats
    level: float
    # Of Student's distribution. Infinite where the statistic is taken to be normal.
    degrees_of_freedom: float
    title: str
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        rows = self._cells()
        names, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(min(names, _WIDEST_NAME)), *map(str.rjust, numbers, widths)])
            for name, *numbers in rows
        ]
        return "\n".join([printable(self.title), "", *lines, "", *map(printable, self.notes)]).rstrip()

    def _repr_html_(self) -> str:
        headings, *rows = ([_escaped(cell) for cell in row] for row in self._cells())
        head = "".join(f"<th>{heading}</th>" for heading in headings)
        body = "".join(f"<tr><th>{name}</th><td>{'</td><td>'.join(numbers)}</td></tr>" for name, *numbers in rows)
        notes = "".join(f"<p>{_escaped(note)}</p>" for note in self.notes)
        table = f"<caption>{_escaped(self.title)}</caption><thead><tr>{head}</tr></thead><tbody>{body}</tbody>"
        # These classes keep a notebook from reading the text between two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{table}</table>{notes}</div>'

    def _cells(self) -> list[list[str]]:
        statistic, level = "z" if math.isinf(self.degrees_of_freedom) else "t", f"{100 * self.level:.10g}%"
        rows = zip(
            self.names, self.coef, self.std_error, self.statistic, self.p_value, self.lower, self.upper, strict=True
        )
        forms = (".6g", ".4g", ".3g" if any(abs(self.statistic) >= _LARGEST_FIXED) else ".3f", ".3g", ".6g", ".6g")
        return [
            ["", "coef", "std error", statistic, "p-value", f"lower {level}", f"upper {level}"],
            *([printable(name), *map(format, numbers, forms)] for name, *numbers in rows),
        ]


def _escaped(text: str) -> str:
    return html.escape(printable(text))
