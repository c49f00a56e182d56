"""Print the tables of docs/performance.md. Run it as `python -m benchmarks.run`."""

from __future__ import annotations

import argparse
import os
import platform
import tempfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import sqlglot.parser
from tabulate import tabulate

from benchmarks import loading, night, pages, scaling, status, waiting
from benchmarks.measuring import write_bytecode


def print_table(columns: dict[str, dict[str, str]]) -> None:
    labels = next(iter(columns.values()))
    lines = [[label, *(column[label] for column in columns.values())] for label in labels]
    print(tabulate(lines, ["", *columns], "github", disable_numparse=True), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", choices=["loading", "scaling", "night", "waiting", "hand-over", "pages", "status"]
    )
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10000])
    parser.add_argument("--shapes", nargs="+", choices=loading.SHAPES, default=loading.SHAPES)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--kinds", nargs="+", choices=waiting.KINDS, default=waiting.KINDS)
    parser.add_argument("--waits", type=int, default=500)
    args = parser.parse_args()

    build = "pure" if sqlglot.parser.__file__.endswith(".py") else "compiled"
    names = ["apache-airflow", "sqlglot", *(["dag-factory"] if find_spec("dagfactory") else [])]
    versions = ", ".join(f"{name} {version(name)}" for name in names)
    print(
        f"Python {platform.python_version()}, {versions}; {build} sqlglot; {os.cpu_count()} cores\n"
    )
    with tempfile.TemporaryDirectory(prefix="dwdeps-bench-") as scratch:
        folder = Path(scratch)
        if args.only in (None, "loading", "scaling"):
            write_bytecode(folder / "first")
        if args.only in (None, "loading"):
            print_table(
                {
                    f"{shape}, {n:,}": dict(
                        loading.rows(folder / f"{shape}{n}", shape, n, args.repeats)
                    )
                    for shape in args.shapes
                    for n in args.nodes
                }
            )
        if args.only in (None, "scaling"):
            print_table({"300 workflows": dict(scaling.mixed_schedules(folder))})
            print_table(
                {
                    shape: dict(scaling.ten_times(folder / shape, shape))
                    for shape in ("Realistic", "Chain")
                }
            )
            print_table({"3,000 nodes": dict(scaling.adopting(folder / "adopting"))})
        if args.only in (None, "night"):
            print_table({"A night": dict(night.rows(folder / "night"))})
        if args.only in (None, "waiting"):
            print_table(
                {name: dict(waiting.rows(folder / name, name, args.waits)) for name in args.kinds}
            )
        if args.only in (None, "hand-over"):
            print_table({"Hand-over": dict(waiting.hand_over(folder / "hand-over"))})
        if args.only in (None, "pages"):
            print_table(pages.routes(folder / "pages", min(args.nodes)))
            together = pages.open_pages(folder / "open-pages", 10_000, args.repeats)
            print_table({"10,000 nodes": together})
        if args.only in (None, "status"):
            print_table(status.columns(folder / "status", max(args.nodes), args.repeats))


if __name__ == "__main__":
    main()
