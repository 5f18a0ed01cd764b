"""A fit that meets a new key in JSON Lines looks through its files for all the others, and starts again."""

from collections.abc import Sequence

from gdrs.cli.columns import Roles, folded
from gdrs.cli.inputs import STANDARD_INPUT, Input
from gdrs.cli.json_lines import JsonLines
from gdrs.cli.opening import opened
from gdrs.cli.source import FileOptions, Source
from gdrs.cli.terminal import quoted


class NewKeyError(Exception):
    """Its message is for a fit that cannot start again."""


def check_keys(source: Source, roles: Roles, is_first: bool) -> None:
    if isinstance(source, JsonLines):
        known = {folded(column.name) for column in roles.columns}
        # A later file's keys match in any letter case, as its columns would.
        new = list(source.late_keys) if is_first else [key for key in source.keys_so_far if folded(key) not in known]
        if new:
            raise NewKeyError(
                f"{source}: the key {quoted(new[0])} is in none of the first records. Learning it takes a second "
                "reading, which a pipe does not allow. Save the rows to a file, and give that"
            )


def every_key(inputs: Sequence[Input], options: FileOptions, cause: NewKeyError) -> list[str]:
    cause.__traceback__ = None  # It holds the rows that were read.
    if any(origin.path == STANDARD_INPUT or not origin.path.is_file() for origin in inputs):
        raise ValueError(str(cause)) from None
    keys: list[str] = []
    for origin in inputs:
        with opened(origin, options) as source:
            if isinstance(source, JsonLines):
                source.skim()
                known = set(map(folded, keys))
                keys += [key for key in source.keys_so_far if folded(key) not in known]
    return keys
