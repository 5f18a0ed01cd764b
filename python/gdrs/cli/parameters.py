"""A flag for each of the estimators' parameters, made from its annotation, its default and its docstring."""

import argparse
import ast
import dataclasses
import functools
import re
import typing
from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Any, Literal

import gdrs

ESTIMATORS = (gdrs.GDRegressor, gdrs.GDClassifier)
# The command's own flags say these in terms of a file: --categorical, --learn-missing and --offset.
OF_COLUMNS = ("categorical", "missing", "offset")


@dataclasses.dataclass
class Parameter:
    types: set[Any] = dataclasses.field(default_factory=set)
    words: dict[str, None] = dataclasses.field(default_factory=dict)  # that it may be, in place of a value
    meanings: list[str] = dataclasses.field(default_factory=list)
    defaults: dict[type, Any] = dataclasses.field(default_factory=dict)  # for each estimator that has it

    def parse(self, text: str) -> Any:
        """Anything but a word is written as in Python, such as 0.1, [1, 2] or {"age": 3}."""
        if text.lower() in self.words:
            return text.lower()
        if text.lower() == "none" and self.types & {NoneType, Any}:
            return None
        for number in int, float:
            if number in self.types or Any in self.types:
                try:
                    return number(text)
                except ValueError:
                    continue
        if self.types - {NoneType, int, float, str} and text.lstrip().startswith(("[", "(", "{")):
            try:
                return ast.literal_eval(text)
            except (SyntaxError, ValueError, TypeError):
                raise argparse.ArgumentTypeError(f"{text!r} is not a Python list or dict") from None
        if str in self.types:
            return text
        raise argparse.ArgumentTypeError(f"{text!r} is not {self.placeholder}")

    @property
    def placeholder(self) -> str:
        kinds = ["N"] * bool(self.types & {int, float, Any}) + ["NAME"] * (str in self.types)
        kinds += ["{...}"] * bool(self.types - {NoneType, int, float, str, Any})
        return "|".join([*kinds, *self.words, *["none"] * (NoneType in self.types)])

    @property
    def help(self) -> str:
        first, *others = map(str, dict.fromkeys(self.defaults.values()))
        scope = "" if len(self.defaults) > 1 else "Without --classify. "
        scope = scope if ESTIMATORS[0] in self.defaults else "With --classify. "
        default = first + "".join(f", or {other} with --classify" for other in others)
        meaning = " With --classify: ".join(filter(None, self.meanings))
        return f"{scope}{meaning} (default: {default})".replace("%", "%%").replace("`", "")


@functools.cache
def parameters() -> dict[str, Parameter]:
    found: dict[str, Parameter] = {}
    for estimator in ESTIMATORS:
        meanings = documented(estimator)
        for field in dataclasses.fields(estimator):
            if field.name not in OF_COLUMNS:
                parameter = found.setdefault(field.name, Parameter())
                parameter.defaults[estimator] = field.default
                parameter.meanings.append(meanings.get(field.name, ""))
                annotation = typing.get_type_hints(estimator)[field.name] if isinstance(field.type, str) else field.type
                for member in members(annotation):
                    if typing.get_origin(member) is Literal:
                        parameter.words |= dict.fromkeys(typing.get_args(member))
                    else:
                        parameter.types.add(typing.get_origin(member) or member)
    return found


def members(annotation: Any) -> Iterator[Any]:
    if typing.get_origin(annotation) in (typing.Union, UnionType):
        for member in typing.get_args(annotation):
            yield from members(member)
    else:
        yield annotation


def documented(estimator: type) -> dict[str, str]:
    """The text under each `name : type` in the docstring."""
    entries = re.findall(r"^( *)(\w+(?:, \w+)*) : .*\n((?:\1 +\S.*\n)*)", estimator.__doc__ or "", re.MULTILINE)
    return {name: " ".join(text.split()) for _, names, text in entries for name in names.split(", ")}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_parameters(group: Any) -> None:
    for name, parameter in parameters().items():
        details: dict[str, Any] = {"type": parameter.parse, "metavar": parameter.placeholder}
        if parameter.types == {bool} and not parameter.words:
            details = {"action": argparse.BooleanOptionalAction}
        group.add_argument(flag(name), default=argparse.SUPPRESS, help=parameter.help, **details)


def chosen(arguments: argparse.Namespace, estimator: type) -> dict[str, Any]:
    """The parameters that were given as flags."""
    given = {name: value for name, value in vars(arguments).items() if name in parameters()}
    for name in given:
        if estimator not in parameters()[name].defaults:
            raise ValueError(f"{flag(name)} {'needs' if estimator is ESTIMATORS[0] else 'does not go with'} --classify")
    return given
