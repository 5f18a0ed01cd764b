import importlib
import sys
import warnings

from threadpoolctl import threadpool_info

GROUPS = [
    "loops",
    "methods",
    "online",
    "streams",
    "losses",
    "families",
    "quantile",
    "lasso",
    "tuning",
    "reading",
    "tables",
    "files",
    "shapes",
    "corners",
    "growth",
]


def main() -> None:
    chosen = sys.argv[1:] or GROUPS
    if unknown := set(chosen) - set(GROUPS):
        sys.exit(f"unknown group {unknown.pop()!r}: choose from {', '.join(GROUPS)}")
    # Peers warn that they stopped short, and the table shows by how much.
    warnings.simplefilter("ignore")
    modules = {group: importlib.import_module(f"benches.{group}") for group in chosen}
    kernels = {f"{pool['internal_api']} {pool['architecture']}" for pool in threadpool_info() if "architecture" in pool}
    print(f"The peers' BLAS: {', '.join(sorted(kernels))}")
    for group, module in modules.items():
        headings = getattr(module, "HEADINGS", ["Work", "gdrs", "Peer", "Its time", "Ratio"])
        print(f"\n### {group}\n\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
        module.run()


if __name__ == "__main__":
    main()
