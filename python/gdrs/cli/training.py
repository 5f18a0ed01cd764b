"""`gdrs fit`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import gdrs
from gdrs import _summary_request
from gdrs._rows import Csr
from gdrs.cli import parameters, report
from gdrs.cli.columns import Column, Roles, choose_columns, match_columns
from gdrs.cli.fit_problems import FitProblems
from gdrs.cli.inputs import COMPRESSIONS, TABLES, Input, find_inputs
from gdrs.cli.json_lines import JsonLines
from gdrs.cli.keys import NewKeyError, check_keys, every_key
from gdrs.cli.opening import file_options, opened
from gdrs.cli.output import check_output
from gdrs.cli.picture import Picture
from gdrs.cli.reader import Reader
from gdrs.cli.rows import Classes, Rows, Sieve, needed_to_learn, shifted
from gdrs.cli.score import Scores
from gdrs.cli.source import FileOptions
from gdrs.cli.spool import Spool
from gdrs.cli.terminal import counted, listed, note, progress


def fit(arguments: Namespace) -> None:
    estimator: Any = gdrs.GDClassifier if arguments.classify else gdrs.GDRegressor
    model = estimator(
        **parameters.chosen(arguments, estimator), missing="learn" if arguments.learn_missing else "error"
    )
    threads = model._checked().threads  # a bad option should not wait for a big file to be read
    if arguments.summary:
        _summary_request.check_parameters(model)
    inputs, output = find_inputs(arguments.files), arguments.output
    if output:
        check_output(output, inputs)
        if output.suffix.lower() in (*TABLES, *COMPRESSIONS) and output.exists() and not is_model(output):
            raise ValueError(f"the model would replace the table {output}. Choose another name after -o")
    picture = arguments.plot and Picture(arguments.plot, output, inputs)

    with ExitStack() as closing:
        options = file_options(arguments, threads)
        try:
            roles, spool, classes = read_files(inputs, arguments, options, closing)
        except NewKeyError as error:
            closing.close()
            keys = every_key(inputs, options, error)
            roles, spool, classes = read_files(inputs, arguments, options, closing, keys)
        model.offset = roles.offset
        labels = None if classes is None else classes.labels()
        width = 0 if roles.first_index is None else settle_indices(spool, roles)

        def features(rows: Rows) -> Any:
            if isinstance(rows.features, Csr):
                return shifted(rows.features, roles.first_index or 0, width)
            return rows.table(roles)

        def open_blocks() -> Iterator[tuple[Any, ...]]:
            for rows in spool:
                yield features(rows), rows.labels(labels), *([] if rows.weights is None else [rows.weights])

        with progress("fitting", "epochs") as advance:
            learn, given = (model.fit, next(open_blocks())) if len(spool) == 1 else (model.fit_blocks, [open_blocks])
            # With a callback, several targets would not share their passes.
            show = None if len(roles.targets) > 1 else lambda state: advance(1, f"loss {state.objective:.6g}")
            try:
                learn(*given, callback=show)
            except gdrs.DivergenceError as error:
                if picture:
                    picture.save(error)
                raise
        scores = Scores(model, roles.targets, labels)
        for rows in spool:
            scores.add(rows, model.predict(features(rows)))
        model.table_ = roles.to_table()
        if output:
            model.save(output)
        if picture:
            picture.save(model)
        summary = refusal = None
        try:
            summary = _summary_request.of_blocks(model, open_blocks) if arguments.summary else None
        except ValueError as error:  # The fit is sound, so it is still saved and shown.
            refusal = error

    report.fact("Read", f"{counted(spool.rows, 'row')} of {counted(len(roles.columns) + width, 'column')}")
    report.print_columns(model, roles)
    if summary is None:
        report.print_coefficients(model, roles, report.FIRST_COEFFICIENTS)
    else:
        report.print_summary(summary, model, roles)
    for line in scores.lines():
        report.fact("Score", line)
    report.print_gap(model)
    report.fact("Saved", output or "nowhere: give -o MODEL to keep it")
    if refusal:
        raise refusal


def is_model(path: Any) -> bool:
    try:
        gdrs.load(path)
    except ValueError:
        return False
    return True


def read_files(
    inputs: Sequence[Input], arguments: Namespace, options: FileOptions, closing: ExitStack, keys: Sequence[str] = ()
) -> tuple[Roles, Spool, Classes | None]:
    """Without `keys`, JSON Lines are taken to have all theirs in the first records, until that proves wrong."""
    spool, classes = Spool(closing), Classes() if arguments.classify else None
    learn, skip = arguments.learn_missing, arguments.skip_missing
    for number, origin in enumerate(inputs):
        with opened(origin, options if number else replace(options, keys=keys)) as source:
            if number == 0:
                may_grow = isinstance(source, JsonLines) and not keys
                try:
                    roles, places = choose_columns(source, arguments)
                except ValueError as error:
                    if may_grow:  # A flag may name a key that comes late.
                        raise NewKeyError(f"{source}: {error}") from None
                    raise
                switches = ["--learn-missing"] * learn + ["--skip-missing"] * skip
                problems, sieve = FitProblems(arguments.words, roles, arguments.classify, switches), Sieve(classes)
            elif source.is_sparse and roles.first_index is None:
                raise ValueError(f"it is LIBSVM, and {inputs[0]} is not")
            else:
                places = match_columns(source, roles, learning=True)
            reader = Reader(source, roles, places)
            problems.begin(reader)
            for block in reader.blocks():
                if may_grow:
                    check_keys(source, roles, is_first=number == 0)
                needed = needed_to_learn(roles, learn, skip)
                problems.watch(block, places, gapless=() if skip else needed)
                if problems.has_seen_enough:
                    break
                if not problems.is_fatal:
                    spool.append(sieve.rows(block, sieve.whole_rows(block, needed, keep_empty=False), roles.targets))
            if problems.has_seen_enough:
                break
            reader.refuse_total()
            if not problems.is_fatal:
                sieve.report(source, "skipped")

    if learn or not skip:
        drop_empty(inputs[0], roles, [column for column in problems.empty_columns() if column.role == "feature"])
    problems.raise_any(gapless=() if skip else needed_to_learn(roles, learn, skip))
    if not spool.rows:
        raise ValueError(f"{', '.join(map(str, arguments.files))}: there are no whole rows to learn from")
    problems.note_surprises()
    return roles, spool, classes


def drop_empty(origin: Input, roles: Roles, empty: Sequence[Column]) -> None:
    if 0 < len(empty) < len(roles.having("feature")):
        note(f"{origin}: left out columns that have no values: {listed([column.name for column in empty])}")
        for column in empty:
            column.role, column.kind = "dropped", None


def settle_indices(spool: Spool, roles: Roles) -> int:
    """LIBSVM counts its features from 1, and scikit-learn from 0. Gives how many there are."""
    lowest, end = 1, 0
    for rows in spool:
        assert isinstance(rows.features, Csr)
        lowest, end = int(rows.features.indices.min(initial=lowest)), max(end, rows.features.shape[1])
    if not end:
        raise ValueError("the rows have labels, but no features")
    roles.first_index = lowest
    return end - lowest
