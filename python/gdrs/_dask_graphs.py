"""Computes Dask collections so that their rows stay side by side. All that relies on Dask's internals is here.

Dask plans each collection by itself. Two columns of one frame can come out cut differently, and after a shuffle or a
merge, in different orders. Frames are therefore planned as one. The plan of an array, such as `frame.values`, is fixed
already: it shares the tasks that it can, and its order is checked.
"""

import re
import uuid
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

Graph = Mapping[Any, Any]

# The names of Dask's tasks that order rows by how their input is cut, which varies with the columns that are read.
_REORDERING = re.compile(
    r"((group-)?(disk|simple|task|p2p)shuffle|hashjoinp2p|broadcastjoin|blockwisemerge)-[0-9a-f]{32}"
)
# Here the order also depends on which thread writes first.
_UNREPEATABLE = "diskshuffle"


class Persisted(NamedTuple):
    collection: Any
    pieces: list[Any]
    row_counts: list[int]
    # The number of tasks in each step that has reordered the rows.
    steps: Counter[str]


def is_lazy(collection: Any) -> bool:
    return type(collection) is not np.ndarray and type(collection).__module__.startswith("dask")


def is_frame(collection: Any) -> bool:
    return hasattr(type(collection), "map_partitions")


def persist(collections: dict[str, Any]) -> dict[str, Persisted]:
    """Computes them together, so that a file is parsed once and a random collection is the same in every pass. After
    a worker's death, Dask computes its share again."""
    import dask
    from dask.core import flatten

    arrays = {name: array for name, array in collections.items() if not is_frame(array)}
    keys, graphs = _planned_together({name: frame for name, frame in collections.items() if is_frame(frame)})
    for name, array in arrays.items():
        keys[name], graphs[name] = list(flatten(array.__dask_keys__())), _unfused(array.__dask_graph__())
    if len(arrays) == len(collections) and all(len(graphs[name]) == len(arrays[name].dask) for name in arrays):
        # With no frame behind them, arrays can go through their own optimiser.
        (persisted,) = dask.persist(arrays)
        # Optimising again would drop the futures that keep the partitions alive.
        pieces = {name: list(array.to_delayed(optimize_graph=False).ravel()) for name, array in persisted.items()}
    else:
        pieces = dask.persist(_in_one_graph(keys, graphs))[0]

    counts = {name: list(array.chunks[0]) for name, array in arrays.items() if not np.isnan(array.shape[0])}
    count = dask.delayed(_count_rows)
    counts |= dask.compute({name: list(map(count, pieces[name])) for name in pieces if name not in counts})[0]
    return {
        name: Persisted(collection, pieces[name], counts[name], _reordering_steps(graphs[name]))
        for name, collection in collections.items()
    }


def keep_one_order(first: Persisted | None, second: Persisted | None) -> bool:
    """Whether each step that reorders the rows of either is shared, or is sure to be repeated. None is in memory."""
    if first is None or second is None:
        return not any(persisted.steps for persisted in (first, second) if persisted)
    only_first, only_second = _kinds(first.steps - second.steps), _kinds(second.steps - first.steps)
    if only_first and only_second:
        return only_first == only_second and _UNREPEATABLE not in only_first and first.row_counts == second.row_counts
    # A step of just one of them may only make a value that is broadcast, as in `frame / frame.key.nunique()`.
    return not (only_first or only_second) or _are_of_one_frame(first.collection, second.collection)


def _planned_together(frames: dict[str, Any]) -> tuple[dict[str, list[Any]], dict[str, Graph]]:
    """Each frame's partitions and its tasks. `dask.persist` plans like this too, but fails if the cuts change."""
    from dask.base import collections_to_expr
    from dask.optimization import cull

    if not frames:
        return {}, {}
    plan = collections_to_expr(list(frames.values())).optimize()
    tasks, keys = _unfused(plan.__dask_graph__()), dict(zip(frames, plan.__dask_keys__(), strict=True))
    return keys, {name: cull(tasks, keys[name])[0] for name in frames}


def _unfused(graph: Graph) -> Graph:
    """Takes apart the tasks that a frame's plan has fused. A step that is fused into two would be run twice."""
    from dask._task_spec import Alias

    freed: dict[Any, Any] = {}
    for key, task in graph.items():
        if getattr(getattr(task, "func", None), "__name__", None) == "_execute_subgraph":
            parts, result, inputs = task.args[:3]
            # The parts of an array's task are a template, whose keys are the same for every block.
            if set(inputs) == task.dependencies and all(isinstance(part, tuple) for part in parts):
                freed |= {key: Alias(key, result), **_unfused(parts)}
    # In `graph`, the key of a last part may be an alias of its fused task. Keeping that would make a cycle.
    return {**graph, **freed}


def _in_one_graph(keys: dict[str, list[Any]], graphs: dict[str, Graph]) -> dict[str, list[Any]]:
    from dask._task_spec import Alias
    from dask.delayed import Delayed
    from dask.highlevelgraph import HighLevelGraph

    # Results are kept under new keys. Under their own, a cluster could give a later call one without the others.
    layer = f"rows-{uuid.uuid4().hex}"
    aliases = {name: [Alias((f"{name}-{layer}", i), key) for i, key in enumerate(keys[name])] for name in keys}
    tasks = {key: task for graph in graphs.values() for key, task in graph.items()}
    tasks |= {alias.key: alias for name in keys for alias in aliases[name]}
    whole = HighLevelGraph.from_collections(layer, tasks, dependencies=())
    return {name: [Delayed(alias.key, whole, layer=layer) for alias in aliases[name]] for name in keys}


def _count_rows(piece: Any) -> int:
    return int(piece.shape[0])


def _reordering_steps(graph: Graph) -> Counter[str]:
    # A persisted result keeps the name of the task that made it, but is data, a future or an alias.
    to_run = (key for key, task in graph.items() if type(task) is tuple or type(task).__name__ == "Task")
    names = (str(key[0] if isinstance(key, tuple) else key) for key in to_run)
    return Counter(filter(_REORDERING.fullmatch, names))


def _kinds(steps: Counter[str]) -> Counter[str]:
    return Counter(name.rpartition("-")[0] for name in steps.elements())


def _are_of_one_frame(first: Any, second: Any) -> bool:
    if not (is_frame(first) and is_frame(second)):
        return False
    from dask.dataframe.dask_expr._expr import are_co_aligned

    return bool(are_co_aligned(first.expr, second.expr))
