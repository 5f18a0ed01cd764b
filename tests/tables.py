"""Raw tables, and their one-hot form made without gdrs."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

TOWNS = ["Oslo", "Bergen", "Bodø", "a town with a very long name"]
NUMBERS, CATEGORIES = ["size", "sold", "lift"], ["town", "agent"]


class Stream:
    """Offers nothing but Arrow's protocol, and can be read only once."""

    def __init__(self, table):
        self.reader = table.to_reader(max_chunksize=37)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


def arrow(X):
    return pa.Table.from_pandas(X, preserve_index=False)


def records(X):
    return X.astype(object).where(X.notna(), None).to_dict("records")


def with_text_as(dtype):
    return lambda X: X.astype({name: dtype for name in CATEGORIES if name in X})


FORMS = {
    "pandas": lambda X: X,
    "objects": with_text_as(object),
    "python strings": with_text_as("string[python]"),
    "categorical": with_text_as("category"),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow types": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "polars categorical": lambda X: pl.from_pandas(X).cast({pl.String: pl.Categorical}),
    "arrow": arrow,
    "arrow dictionaries": lambda X: pa.concat_tables(
        arrow(with_text_as("category")(part)) for part in (X[:100], X[100:])
    ),
    "arrow slice": lambda X: arrow(pd.concat([X[:3], X])).slice(3),
    "stream": lambda X: Stream(arrow(X)),
    "records": records,
}


def houses(rows=300, seed=0, gaps=True):
    rng = np.random.default_rng(seed)
    town, agent, days = (
        rng.choice(4, rows, p=[0.5, 0.3, 0.1, 0.1]),
        rng.integers(0, 12, rows),
        rng.integers(0, 700, rows),
    )
    X = pd.DataFrame(
        {
            "town": np.array(TOWNS)[town],
            "size": rng.uniform(30, 200, rows),
            "sold": pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D"),
            "agent": [f"agent {number}" for number in agent],
            "lift": rng.random(rows) < 0.3,
        }
    )
    y = 2 * X["size"].to_numpy() + 40 * town + 5 * agent + days / 10 + 20 * rng.normal(size=rows)
    if gaps:
        X.loc[rng.random(rows) < 0.1, "size"] = np.nan
        X.loc[rng.random(rows) < 0.1, "town"] = None
    return X, y


def one_hot(X, weights=None):
    """In the order of `coef_`, and with its names."""
    numbers = X[NUMBERS].assign(sold=(X.sold - pd.Timestamp(0)).dt.total_seconds()).astype(float)
    columns, gaps = {}, {}
    for name, values in numbers.items():
        known = values.notna()
        columns[name] = values.fillna(np.average(values[known], weights=None if weights is None else weights[known]))
        gaps |= {} if known.all() else {f"{name} missing": ~known}
    for name in CATEGORIES:
        columns |= {f"{name}={level}": X[name] == level for level in X[name].dropna().unique()}
        columns |= {f"{name}=(missing)": X[name].isna()} if X[name].isna().any() else {}
    return pd.DataFrame(columns | gaps).astype(float)


def towns(rows=200):
    """The average town, by rows, adds 25."""
    X = pd.DataFrame({"town": ["Oslo", "Bergen", "Oslo", "Bodø"] * (rows // 4), "size": np.arange(rows) % 37.0})
    return X, (2 * X["size"] + X.town.map({"Oslo": 10, "Bergen": 30, "Bodø": 50})).to_numpy()


def named(model):
    return dict(zip(model.coef_names_, model.coef_.T, strict=True))
