"""`gdrs fit --plot`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gdrs
from gdrs._atomic import replacing
from gdrs.cli.inputs import Input
from gdrs.cli.output import check_output

FORMATS = (".png", ".svg", ".pdf")


class Picture:
    """Whatever could keep it from being saved is refused when it is made, before the fit."""

    def __init__(self, path: Path, model_path: Path | None, inputs: Iterable[Input]) -> None:
        if path.suffix.lower() not in FORMATS:
            raise ValueError(f"the name after --plot must end in one of {', '.join(FORMATS)}, and is {path}")
        if model_path and path.resolve() == model_path.resolve():
            raise ValueError(f"--plot and -o both name {path}. Choose two names")
        check_output(path, inputs)
        try:
            from matplotlib.figure import Figure
        except ImportError:
            raise ValueError("--plot needs Matplotlib: pip install matplotlib") from None
        self.path, self._figure = path, Figure(layout="constrained")

    def save(self, descent: Any) -> None:
        """`descent` is a fitted model or a `DivergenceError`."""
        gdrs.plot_loss(descent, ax=self._figure.subplots())
        with replacing(self.path) as file:
            self._figure.savefig(file, format=self.path.suffix[1:].lower())
