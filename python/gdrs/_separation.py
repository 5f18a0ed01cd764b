"""Tells of classes that some columns separate."""

from gdrs import _core
from gdrs._errors import SeparationWarning, warn
from gdrs._table import quoted

_MOST_NAMED = 10


def warn_of_any(model: _core.Model, schema: _core.Schema | None) -> None:
    """For a model that has just been fitted."""
    columns = model.separating_columns
    if not columns:
        return
    names = None if schema is None else schema.coef_names()
    named = ", ".join(f"x{column}" if names is None else quoted(names[column]) for column in columns[:_MOST_NAMED])
    more = f" and {len(columns) - _MOST_NAMED:,} more" * (len(columns) > _MOST_NAMED)
    warn(
        SeparationWarning,
        f"the classes are separated by the column{'s' * (len(columns) > 1)} {named}{more}. With no penalty there "
        "is then no optimum: coefficients grow without end, and their size depends only on where the fit stopped. "
        'Use l2="auto", or leave out or merge the columns',
    )
