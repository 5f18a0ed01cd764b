"""fit, predict, update and show."""

import json
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gdrs
from gdrs.cli import report
from gdrs.cli.arguments import ESTIMATOR_OPTIONS
from gdrs.cli.features import Features, measure_levels
from gdrs.cli.levels import classes_of, level_of
from gdrs.cli.output import TABLE_SUFFIXES, PredictionWriter, check_output, opened
from gdrs.cli.reader import Reader
from gdrs.cli.schema import Schema, choose_columns, match_columns, schema_of
from gdrs.cli.score import Score
from gdrs.cli.source import FileOptions, Source
from gdrs.cli.spool import Spool
from gdrs.cli.terminal import counted, note, progress

COEFFICIENTS_AFTER_FIT = 100


def fit(arguments: Namespace) -> None:
    model = new_model(arguments)
    check_output(arguments.output, arguments.files)
    if arguments.output.suffix.lower() in TABLE_SUFFIXES and arguments.output.exists():
        raise ValueError(f"the model would replace the table {arguments.output}. Choose another name after -o")

    with tempfile.TemporaryFile() as file:  # it has no name, so it goes away however the process ends
        spool = Spool(file)
        schema = read_training_files(arguments, spool)
        classes = classes_of(schema.target.levels) if arguments.classify else None
        features = Features(schema)

        def open_blocks() -> Iterator[tuple[Any, ...]]:
            for values in spool:
                for rows in features.split(values):
                    yield rows.X, rows.labelled(classes), *([] if rows.weights is None else [rows.weights])

        with progress("fitting", "epochs") as advance:
            model.fit_blocks(open_blocks, callback=lambda state: advance(1, f"loss {state.objective:.6g}"))
        score = Score(classes)
        for values in spool:
            for rows in features.split(values):
                score.add(rows, model.predict(rows.X))

    model.table_ = schema.to_table()
    if schema.named:
        model.feature_names_in_ = np.array(schema.feature_names, object)
    model.save(arguments.output)
    report.fact("Read", f"{counted(spool.rows, 'row')} of {counted(len(schema.columns), 'column')}")
    report.print_columns(model, schema)
    report.print_coefficients(model, schema, COEFFICIENTS_AFTER_FIT)
    report.fact("Score", score)
    report.print_gap(model)
    report.fact("Saved", arguments.output)


def predict(arguments: Namespace) -> None:
    model, schema, classes = load(arguments.model)
    if arguments.probabilities and classes is None:
        raise ValueError("--probabilities needs a model fitted with --classify")
    if arguments.output:
        check_output(arguments.output, [arguments.model, arguments.file])
    reader = later_file(arguments.file, arguments, schema, learning=False)
    features, score = Features(schema), Score(classes)
    with opened(arguments.output) as file:
        writer = PredictionWriter(file, [] if classes is None else classes.tolist(), arguments.probabilities)
        for values, whole in reader.blocks(skip_missing=True):
            places = writer.written + np.flatnonzero(whole)
            for rows in features.split(values):
                predicted = model.predict(rows.X)
                probabilities = model.predict_proba(rows.X) if arguments.probabilities else None
                writer.write(predicted, probabilities, places[: len(predicted)])
                places = places[len(predicted) :]
                score.add(rows, predicted)
            writer.fill_to(reader.rows)
        writer.fill_to(reader.rows)
    if score.rows:
        note(f"Score: {score}")


def update(arguments: Namespace) -> None:
    model, schema, classes = load(arguments.model)
    check_output(arguments.model, arguments.files)
    loaded = version_on_disk(arguments.model)
    features, learned = Features(schema), 0
    for path in arguments.files:
        for block in later_file(path, arguments, schema, learning=True).blocks(arguments.skip_missing):
            for rows in features.split(block.values):
                model.partial_fit(rows.X, rows.labelled(classes), sample_weight=rows.weights)
                learned += len(rows.y)
    if version_on_disk(arguments.model) != loaded:
        raise ValueError(f"{arguments.model} was replaced during this update, which is not saved. Run it again")
    if learned:
        model.save(arguments.model)
    report.fact("Learned", f"{counted(learned, 'row')}, for {model.n_samples_seen_:,} in all")
    report.print_coefficients(model, schema, COEFFICIENTS_AFTER_FIT)
    report.fact("Saved" if learned else "Unchanged", arguments.model)


def show(arguments: Namespace) -> None:
    model, schema, _ = load(arguments.model)
    if arguments.json:
        print(json.dumps(report.as_json(model, schema), indent=2))
        return
    report.fact("Model", repr(model))
    report.fact("Learned", counted(model.n_samples_seen_, "row"))
    report.print_columns(model, schema)
    report.print_coefficients(model, schema)
    report.print_gap(model)


def new_model(arguments: Namespace) -> Any:
    estimator: Any = gdrs.GDClassifier if arguments.classify else gdrs.GDRegressor
    options = {name: value for name, value in vars(arguments).items() if name in ESTIMATOR_OPTIONS}
    if foreign := options.keys() - estimator().get_params().keys():
        flag = "--" + min(foreign).replace("_", "-")
        raise ValueError(f"{flag} {'does not go with' if arguments.classify else 'needs'} --classify")
    model = estimator(**options)
    model._checked()  # a bad option should not wait for a big file to be read
    return model


def load(path: Path) -> tuple[Any, Schema, NDArray[Any] | None]:
    model: Any = gdrs.load(path)
    schema, classes = schema_of(model), getattr(model, "classes_", None)
    if classes is not None:
        schema.target.levels = [level_of(str(label)) for label in classes.tolist()]
    return model, schema, classes


def version_on_disk(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


def open_source(path: Path, arguments: Namespace) -> Source:
    options = FileOptions(**{field.name: getattr(arguments, field.name) for field in fields(FileOptions)})
    return Source(path, options, getattr(arguments, "n_jobs", None))


def later_file(path: Path, arguments: Namespace, schema: Schema, *, learning: bool) -> Reader:
    source, fitting = open_source(path, arguments), arguments.command == "fit"
    with source.naming_errors():
        places = match_columns(source, schema, learning, None if fitting else arguments.target)
    return Reader(source, schema, places, learning=learning, growing=fitting)


def read_training_files(arguments: Namespace, spool: Spool) -> Schema:
    for path in arguments.files:
        path.stat()  # report a mistyped name before reading the others
    first = open_source(arguments.files[0], arguments)
    with first.naming_errors():
        schema, places = choose_columns(first, arguments)
    for i, path in enumerate(arguments.files):
        if i == 0:
            reader = Reader(first, schema, places, learning=True, growing=True)
        else:
            reader = later_file(path, arguments, schema, learning=True)
        for block in reader.blocks(arguments.skip_missing):
            spool.append(block.values)
    if not spool.rows:
        raise ValueError(f"{', '.join(map(str, arguments.files))}: there are no whole rows to learn from")
    measure_levels(schema, spool, spool.rows)
    return schema
