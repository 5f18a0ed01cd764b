"""The commands that start from a saved model: predict, update and show."""

import json
from argparse import Namespace
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

import gdrs
from gdrs import _core, _params
from gdrs._rows import Csr
from gdrs.cli import parameters, report
from gdrs.cli.columns import Column, Roles, match_columns, roles_of
from gdrs.cli.inputs import STANDARD_INPUT, Input, find_inputs
from gdrs.cli.json_lines import JsonLines
from gdrs.cli.opening import file_options, opened
from gdrs.cli.output import Writer, check_output, writing
from gdrs.cli.problems import Problems
from gdrs.cli.reader import Reader
from gdrs.cli.records import RecordReader
from gdrs.cli.rows import UNKNOWN, Classes, Mask, Rows, Sieve, needed_to_learn, shifted
from gdrs.cli.score import Scores
from gdrs.cli.source import Source
from gdrs.cli.terminal import counted, listed, note, quoted

# Keeps a block's probabilities to 16 MB, however many classes there are.
MOST_PROBABILITIES = 1 << 21
EXAMPLES = 5


class Saved:
    """A model, and how a file's rows become its `X`."""

    def __init__(self, path: Path) -> None:
        model: Any = gdrs.load(path)
        self.model = model
        self.roles: Roles = roles_of(self.model)
        self.labels: Any = getattr(self.model, "classes_", None)
        self.sieve = Sieve(None if self.labels is None else Classes(self.labels))
        schema = model._learned().model.schema
        self._takes_tables = schema is not None
        self._began_with_records = schema is not None and schema.origin == "records"
        self.learns_gaps = self.model.missing == "learn" and self._takes_tables
        self._first_index = self.roles.first_index
        self._has_noted_indices = False

    def reader(self, source: Source, learning: bool, target: str | None) -> Reader:
        if isinstance(source, JsonLines) and self._began_with_records:
            return RecordReader(source, self.roles, learning, target)
        return Reader(source, self.roles, match_columns(source, self.roles, learning, target))

    def features(self, rows: Rows) -> Any:
        if isinstance(rows.features, list):
            return rows.features
        if isinstance(rows.features, Csr):
            return self._sparse(rows.features)
        if not self._takes_tables:
            return np.array([rows.features[column.name] for column in self.roles.having("feature")], np.float64).T
        return rows.table(self.roles)

    def _sparse(self, rows: Csr) -> Csr:
        width, lowest = self.model.coef_.shape[-1], int(rows.indices.min(initial=1))
        if self._first_index is None:
            self._first_index = lowest
            note(f"took the index {lowest} for the model's first column")
        if lowest < self._first_index:
            raise ValueError("it has the index 0, and the model's features count from 1")
        if rows.shape[1] - self._first_index > width and not self._has_noted_indices:
            self._has_noted_indices = True
            note(f"left out the indices past {width + self._first_index - 1}, which the model does not have")
        return shifted(rows, self._first_index, width)


def predict(arguments: Namespace) -> None:
    saved, inputs = Saved(arguments.model), find_inputs(arguments.files)
    if arguments.probabilities and saved.labels is None:
        raise ValueError("--probabilities needs a model fitted with --classify")
    output = None if arguments.output == STANDARD_INPUT else arguments.output
    if output:
        check_output(output, [Input(arguments.model, {}), *inputs])
    features = set(saved.roles.having("feature"))
    scores = Scores(saved.model, saved.roles.targets, saved.labels)
    needed = set() if saved.learns_gaps else {column for column in features if None not in column.levels}
    with writing(
        output, [target.name for target in saved.roles.targets], saved.labels, arguments.probabilities
    ) as writer:
        for origin in inputs:
            with opened(origin, file_options(arguments, _params.threads(saved.model.n_jobs))) as source:
                reader = saved.reader(source, False, arguments.target)
                problems, unseen = Problems(arguments.words, saved.roles), UnseenLevels(saved.roles)
                problems.begin(reader)
                for block in reader.blocks():
                    problems.watch(block, features, gapless=())
                    problems.raise_any(gapless=())
                    whole = saved.sieve.whole_rows(block, needed, keep_empty=not needed)
                    rows = saved.sieve.rows(block, whole, saved.roles.targets)
                    unseen.count(rows)
                    write_predictions(saved, rows, whole, arguments.probabilities, writer, scores)
                saved.sieve.report(source, "no prediction for")
                unseen.report(source)
                if source.last_empty_rows:
                    note(f"{source}: left out {counted(source.last_empty_rows, 'empty row')} at its end")
    for line in scores.lines():
        note(f"Score: {line}")


def write_predictions(
    saved: Saved, rows: Rows, whole: Mask | None, probabilities: bool, writer: Writer, scores: Scores
) -> None:
    """A row that is not `whole` gets empty cells."""
    labels, count = saved.labels, len(rows.y) if whole is None else len(whole)
    width = len(saved.roles.targets) if labels is None else len(labels) * probabilities
    step, done = MOST_PROBABILITIES // max(width, 1), 0
    for start in range(0, count, step):
        size = min(step, count - start)
        places = np.arange(size) if whole is None else np.flatnonzero(whole[start : start + size])
        numbers, classes = np.full((size, width), np.nan), None if labels is None else np.full(size, -1, np.int32)
        if len(places):
            part = rows.between(done, done + len(places))
            X = saved.features(part)
            predicted = saved.model.predict(X)
            scores.add(part, predicted)
            if classes is None:
                numbers[places] = predicted.reshape(len(places), width)
            else:
                classes[places] = np.searchsorted(labels, predicted)
            if probabilities:
                numbers[places] = saved.model.predict_proba(X)
        writer.write(size, classes, numbers)
        done += len(places)


class UnseenLevels:
    def __init__(self, roles: Roles) -> None:
        self._known = {each.name: set(each.levels) for each in roles.having("feature") if each.kind == "category"}
        self._rows: Counter[str] = Counter()
        self._examples: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def count(self, rows: Rows) -> None:
        for name, known in self._known.items():
            for spelling, count in rows.spellings(name):
                if count and (level := _core.spell(spelling)) not in known:
                    self._rows[name] += count
                    if len(self._examples[name]) < EXAMPLES:
                        self._examples[name][level] = None

    def report(self, source: object) -> None:
        for name, rows in self._rows.items():
            note(
                f"{source}: used the average level of {quoted(name)} for {counted(rows, 'row')} "
                f"with a level not seen in training, such as {listed(list(self._examples[name]))}"
            )


def update(arguments: Namespace) -> None:
    loaded = version_on_disk(arguments.model)
    saved, inputs = Saved(arguments.model), find_inputs(arguments.files)
    model, roles, skip = saved.model, saved.roles, arguments.skip_missing
    threads = model.set_params(**parameters.chosen(arguments, type(model)))._checked().threads
    check_output(arguments.model, inputs)
    needed = needed_to_learn(roles, saved.learns_gaps, skip)
    problems, columns, learned = Problems(arguments.words, roles), set(roles.columns), 0
    for origin in inputs:
        with opened(origin, file_options(arguments, threads)) as source:
            reader = saved.reader(source, True, arguments.target)
            problems.begin(reader)
            for block in reader.blocks():
                problems.watch(block, columns, gapless=() if skip else needed)
                if saved.sieve.classes is not None:
                    watch_classes(problems, block, roles.targets[0], saved.sieve.classes)
                if problems.has_seen_enough:
                    problems.raise_any(gapless=() if skip else needed)
                rows = saved.sieve.rows(block, saved.sieve.whole_rows(block, needed, keep_empty=False), roles.targets)
                if len(rows.y) and not problems.is_fatal:
                    model.partial_fit(saved.features(rows), rows.labels(saved.labels), sample_weight=rows.weights)
                    learned += len(rows.y)
            reader.refuse_total()
            if not problems.is_fatal:
                saved.sieve.report(source, "skipped")
    problems.raise_any(gapless=() if skip else needed)
    if version_on_disk(arguments.model) != loaded:
        raise ValueError(f"{arguments.model} was replaced during this update, which is not saved. Run it again")
    if learned:
        model.save(arguments.model)
    report.fact("Learned", f"{counted(learned, 'row')}, for {model.n_samples_seen_:,} in all")
    report.print_growth(roles, roles_of(model))
    report.print_coefficients(model, roles, report.FIRST_COEFFICIENTS)
    report.fact("Saved" if learned else "Unchanged", arguments.model)


def watch_classes(problems: Problems, block: Any, target: Column, classes: Classes) -> None:
    texts = block.cells[target]
    strays = np.flatnonzero(classes.encode(texts) == UNKNOWN)
    if len(strays):
        problems.add_fault(target, block, strays[0], texts.spellings[texts.codes[strays[0]]].strip(), len(strays))


def show(arguments: Namespace) -> None:
    saved = Saved(arguments.model)
    model, roles = saved.model, saved.roles
    if arguments.json:
        print(json.dumps(report.as_json(model, roles), indent=2))
        return
    report.fact("Model", repr(model))
    report.fact("Learned", counted(model.n_samples_seen_, "row"))
    report.print_columns(model, roles)
    report.print_coefficients(model, roles)
    report.print_gap(model)


def version_on_disk(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns
