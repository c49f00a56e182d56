"""Parsing many files on several cores."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from airflow_dwdeps.progress import counting

# With fewer files to parse, starting a process takes longer than it saves.
FILES_PER_WORKER = 20
_CHUNK = 10

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
# A worker gets its function once, since that may carry an index of the whole project.
_worker: dict[str, Callable[[Any], Any]] = {}


def map_in_processes(
    function: Callable[[_Item], _Result],
    items: Sequence[_Item],
    jobs: int = 0,
    what: str = "SQL files",
) -> Iterator[_Result]:
    """Like `map`, in up to `jobs` processes. 0 means one for each core."""
    return counting(f"reading {what}", _map(function, items, jobs), len(items))


def _map(
    function: Callable[[_Item], _Result], items: Sequence[_Item], jobs: int
) -> Iterator[_Result]:
    workers = min(jobs or os.cpu_count() or 1, len(items) // FILES_PER_WORKER)
    if workers <= 1:
        yield from map(function, items)
        return

    from concurrent.futures import ProcessPoolExecutor

    # The first call imports the parser, so forked workers start with it loaded.
    yield function(items[0])
    pool = ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(function,))
    try:
        yield from pool.map(_work, items[1:], chunksize=_CHUNK)
    finally:
        pool.shutdown(cancel_futures=True)


def _work(item: Any) -> Any:
    return _worker["function"](item)


def _start_worker(function: Callable[[Any], Any]) -> None:
    """Leave Ctrl-C to the parent, and end with it: a pool's workers would outlive a killed one."""
    from multiprocessing import parent_process

    def watch() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    _worker["function"] = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
