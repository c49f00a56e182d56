"""Parsing many files on several cores."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from airflow_dwdeps.progress import counting

# With fewer files to parse, starting a process takes longer than it saves.
FILES_PER_WORKER = 20
_CHUNK = 10

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_in_processes(
    function: Callable[[_Item], _Result], items: Sequence[_Item], jobs: int = 0
) -> Iterator[_Result]:
    """Like `map`, in up to `jobs` processes. 0 means one for each core."""
    return counting("reading SQL files", _map(function, items, jobs), len(items))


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
    pool = ProcessPoolExecutor(workers, initializer=_follow_parent)
    try:
        yield from pool.map(function, items[1:], chunksize=_CHUNK)
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it: a pool's workers would outlive a killed one."""
    from multiprocessing import parent_process

    def watch() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
