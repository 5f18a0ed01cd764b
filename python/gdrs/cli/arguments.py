"""The flags and their help."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gdrs

EXAMPLES = """\
examples:
  gdrs fit houses.csv -o houses.gdrs
  gdrs fit penguins.csv -o sex.gdrs --classify --target sex --categorical species,island --skip-missing
  gdrs predict houses.gdrs new.csv -o prices.csv
  gdrs update houses.gdrs sold.csv
"""


def number_or(word: str, meaning: str | None) -> Callable[[str], float | str | None]:
    def number(text: str) -> float | str | None:
        return meaning if text.lower() == word else float(text)

    return number


SWITCH = argparse.BooleanOptionalAction
ESTIMATOR_OPTIONS: dict[str, dict[str, Any]] = {
    "method": {"choices": ["batch", "sgd", "minibatch"], "help": "a step uses all rows (default), one, or a batch"},
    "learning_rate": {"type": number_or("auto", "auto"), "help": "auto (default), or a number for the textbook rule"},
    "learning_rate_decay": {"type": float, "help": "divide a fixed rate by 1 + N * updates so far"},
    "reduction": {"choices": ["mean", "sum"], "help": "step on a batch's mean gradient (default) or on its sum"},
    "batch_size": {"type": int, "help": "rows in a mini-batch"},
    "max_iter": {"type": int, "help": "most epochs to run"},
    "tol": {"type": number_or("none", None), "help": "stop at this relative gap to the optimum; none runs all epochs"},
    "loss": {"metavar": "NAME", "help": "for regression: squared_error (default), or huber to resist outliers"},
    "huber_delta": {"type": float, "help": "the error at which the Huber loss turns linear"},
    "l1": {"type": float, "help": "strength of the lasso penalty"},
    "l2": {"type": number_or("auto", "auto"), "help": "strength of the ridge penalty (default: 0; auto to classify)"},
    "class_weight": {"choices": ["balanced"], "help": "with --classify: give each class the same total weight"},
    "fit_intercept": {"action": SWITCH, "help": "learn an intercept (default: yes)"},
    "shuffle": {"action": SWITCH, "help": "visit rows in random order (default: yes)"},
    "half_life": {"type": float, "help": "for later updates: rows after which a row counts half"},
    "random_state": {"type": int, "help": "seed"},
    "n_jobs": {"type": int, "help": "threads (default: every core)"},
    "verbose": {"action": "store_true", "help": "print each epoch"},
}


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="gdrs",
        description="Fit linear models by gradient descent to CSV, TSV, gzip and Parquet files of any size.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    root.add_argument("--version", action="version", version=f"gdrs {gdrs.__version__}")
    commands = root.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    fit = command("fit", "learn a model from rows of x1,...,xn,y")
    predict = command("predict", "write a CSV with one prediction for each row")
    update = command("update", "learn further rows and replace the model")
    show = command("show", "print a model")

    for each in predict, update, show:
        each.add_argument("model", type=Path, metavar="MODEL", help="a model saved by `gdrs fit` or from Python")
    for each in fit, update:
        each.add_argument("files", type=Path, nargs="+", metavar="FILE", help="CSV, TSV, .gz or .parquet")
        each.add_argument("--skip-missing", action="store_true", help="leave out rows that have a missing cell")
    for each in predict, update:
        each.add_argument("--target", metavar="COLUMN", help="the target, if its name is not the one in the model")
    fit.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help="where to save the model")
    fit.add_argument("--classify", action="store_true", help="the target is a class, not a quantity")
    predict.add_argument("file", type=Path, metavar="FILE", help="CSV, TSV, .gz or .parquet")
    predict.add_argument("-o", "--output", type=Path, metavar="CSV", help="where to write (default: standard output)")
    predict.add_argument("--probabilities", action="store_true", help="add a column for each class")
    show.add_argument("--json", action="store_true", help="print JSON, with every digit")

    add_column_options(fit)
    for each in fit, predict, update:
        add_file_options(each)
    group = fit.add_argument_group("estimator")
    for name, details in ESTIMATOR_OPTIONS.items():
        placeholder: dict[str, Any] = {"metavar": "N"} if "type" in details else {}
        group.add_argument("--" + name.replace("_", "-"), default=argparse.SUPPRESS, **details, **placeholder)
    return root


def add_column_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("columns", "Give a column by its name, or by its position from 1.").add_argument
    add("--target", metavar="COLUMN", help="what to predict (default: the last column)")
    add("--weight", metavar="COLUMN", help="how much each row counts")
    add("--drop", action="append", default=[], metavar="A,B", help="columns to leave out")
    add("--categorical", action="append", default=[], metavar="A,B", help="columns of categories, to one-hot encode")
    add("--missing", metavar="A,B", help="what marks a missing cell besides emptiness (default: NA, ? and the like)")


def add_file_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("file format", "Rarely needed: an error says when.").add_argument
    add("--separator", type=lambda text: "\t" if text in ("tab", r"\t") else text, help="a character, or tab")
    add("--header", action=SWITCH, help="whether the first row holds the columns' names")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--date-format", metavar="FORMAT", help="as for strptime, such as %%d/%%m/%%Y")
    add("--encoding", choices=["utf-8", "utf-16", "latin-1"], default="utf-8", help="default: utf-8")
