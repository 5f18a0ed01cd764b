"""Categories and classes, as codes."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gdrs.cli.schema import Column
from gdrs.cli.terminal import quoted

MAX_LEVELS = 10_000
MAX_LENGTH = 1000
UNSEEN = -1


def level_of(cell: str) -> str:
    """One spelling for what different programs write differently: 3 and 3.0, True and TRUE, é and e + accent."""
    text = unicodedata.normalize("NFC", cell.strip())
    if text.lower() in ("true", "false"):
        return text.lower()
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", text)


class Coder(dict[str, int]):
    """Maps a cell to its place in `column.levels`. While `growing`, a new level is appended there."""

    def __init__(self, column: Column, growing: bool) -> None:
        super().__init__({level: code for code, level in enumerate(column.levels)})
        self.column, self.growing = column, growing
        self.unseen_rows = 0
        self.unseen_examples: dict[str, None] = {}

    def __missing__(self, cell: str) -> int:
        level, levels = level_of(cell), self.column.levels
        if level not in self:
            if not self.growing:
                if len(self.unseen_examples) < 5:
                    self.unseen_examples[level] = None
                return UNSEEN
            if len(levels) == MAX_LEVELS or len(level) > MAX_LENGTH:
                raise ValueError(
                    f"column {quoted(self.column.name)} has over {MAX_LEVELS:,} different values, or one of over "
                    f"{MAX_LENGTH:,} characters: too much for categories or classes. See --drop and --target"
                )
            self[level] = len(levels)
            levels.append(level)
        self[cell] = self[level]
        return self[cell]

    def encode(self, cells: Sequence[str]) -> NDArray[np.float64]:
        codes = np.fromiter(map(self.__getitem__, cells), np.float64, len(cells))
        self.unseen_rows += int(np.count_nonzero(codes == UNSEEN))
        return codes


def classes_of(levels: Sequence[str]) -> NDArray[np.generic]:
    """Labels for the estimator: integers if that loses nothing, so that they sort and compare as in Python."""
    whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", level) for level in levels)
    return np.array([int(level) for level in levels] if whole else levels)
