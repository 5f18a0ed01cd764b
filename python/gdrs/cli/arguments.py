"""The flags and their help."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import gdrs
from gdrs.cli.layout import SPACES
from gdrs.cli.parameters import add_parameters

EXAMPLES = """\
examples:
  gdrs fit houses.csv -o houses.gdrs
  gdrs fit penguins.csv -o sex.gdrs --classify --target sex --skip-missing
  gdrs predict houses.gdrs new.csv -o prices.csv
  gdrs update houses.gdrs sold.csv
"""
MODEL = "a model saved by `gdrs fit` or from Python"
LATER_TARGET = "the target, if its name is not the one in the model"
SKIP_MISSING = "leave out rows that have a missing cell"
FILES = "CSV, TSV, JSON Lines, LIBSVM or Parquet; a folder of them; or - for standard input"


def parser(words: Sequence[str]) -> argparse.ArgumentParser:
    """With the flags of only the command that `words` name, since making them takes milliseconds."""
    root = argparse.ArgumentParser(
        prog="gdrs",
        description="Fit linear models by gradient descent to tables of any size, in text or Parquet files.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    root.add_argument("--version", action="version", version=f"gdrs {gdrs.__version__}")
    commands = root.add_subparsers(dest="command", required=True)
    for name, purpose, add_flags in (
        ("fit", "learn a model from rows of x1,...,xn,y", add_fit),
        ("predict", "write one prediction for each row", add_predict),
        ("update", "learn further rows and replace the model", add_update),
        ("show", "print a model", add_show),
    ):
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if name in words:
            add_flags(command)
    return root


def add_fit(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("-o", "--output", type=Path, metavar="MODEL", help="where to save the model (default: nowhere)")
    add("--plot", type=Path, metavar="FILE", help="where to save the loss curve: .png, .svg or .pdf")
    add("--classify", action="store_true", help="the target is a class, not a quantity")
    add("--summary", action="store_true", help="print standard errors, p-values and confidence limits")
    add("--learn-missing", action="store_true", help="give the gaps in each column a coefficient")
    add("--skip-missing", action="store_true", help=SKIP_MISSING)
    add_column_options(command)
    add_files(command)
    add_parameters(command.add_argument_group("estimator"))


def add_predict(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", type=Path, metavar="MODEL", help=MODEL)
    add("-o", "--output", type=Path, metavar="FILE", help="CSV, .tsv or .parquet (default: print CSV)")
    add("--probabilities", action="store_true", help="add a column for each class")
    add("--target", metavar="COLUMN", help=LATER_TARGET)
    add_files(command)


def add_update(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", type=Path, metavar="MODEL", help=MODEL)
    add("--skip-missing", action="store_true", help=SKIP_MISSING)
    add("--target", metavar="COLUMN", help=LATER_TARGET)
    add_files(command)
    add_parameters(command.add_argument_group("estimator", "These replace the model's own, from this update on."))


def add_show(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, metavar="MODEL", help=MODEL)
    command.add_argument("--json", action="store_true", help="print JSON, with every digit")


def add_column_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("columns", "Give a column by its name, or by its position from 1.").add_argument
    add("--target", metavar="COLUMN", help="what to predict: one column, or several as A,B (default: the last)")
    add("--offset", metavar="COLUMN", help="a feature whose coefficient is held at 1")
    add("--weight", metavar="COLUMN", help="how much each row counts")
    add("--drop", action="append", default=[], metavar="A,B", help="columns to leave out")
    add(
        "--categorical",
        action="append",
        default=[],
        metavar="A,B",
        help="columns of numbers or dates to take as categories",
    )
    add("--missing", metavar="A,B", help="what marks a missing cell besides emptiness (default: NA, ? and the like)")


def add_files(command: argparse.ArgumentParser) -> None:
    command.add_argument("files", type=Path, nargs="+", metavar="FILE", help=FILES)
    add = command.add_argument_group("file format", "Rarely needed: an error says when.").add_argument
    add("--separator", type=separator, help="a character, tab, or spaces for columns that are lined up")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row holds the columns' names")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--date-format", metavar="FORMAT", help="as for strptime, such as %%d/%%m/%%Y")
    add("--encoding", type=encoding, default="utf-8", help="such as cp1252, gbk or utf-16 (default: utf-8)")


def separator(text: str) -> str:
    if not text or any(character in text for character in '"\r\n'):
        raise ValueError(text)
    return {"tab": "\t", r"\t": "\t", "spaces": SPACES}.get(text, text)


def encoding(name: str) -> str:
    try:
        " ".encode(name)
    except LookupError:
        raise ValueError(name) from None
    return name
