"""Let all waits in one triggerer share their calls to Airflow's API.

Nothing is cached. A look starts after the wait asked for it, so no wait passes on a success
that was cleared before it asked.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from airflow_dwdeps.model.states import UNKNOWN
from airflow_dwdeps.waiting.attempt import ObservedState, Target
from airflow_dwdeps.waiting.lookup import look
from airflow_dwdeps.waiting.threads import in_thread, shared_task

# Waits wake on the same tick of the clock; this is how long a batch stays open for them.
_GATHER_SECONDS = 0.02


@dataclass
class _Batch:
    targets: set[Target] = field(default_factory=set)
    task: asyncio.Task[dict[Target, ObservedState]] = field(init=False)


@dataclass
class _Queue:
    busy: asyncio.Lock = field(default_factory=asyncio.Lock)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    open: _Batch | None = None
    # Counts the DAGs that were looked up, to tell a long batch from a stuck one.
    progress: int = 0


_queues: WeakKeyDictionary[asyncio.AbstractEventLoop, _Queue] = WeakKeyDictionary()


async def shared_look(targets: set[Target], timeout: float) -> dict[Target, ObservedState]:
    """Return the states of at least these targets.

    They are `unknown` if Airflow answers nothing for `timeout` seconds.
    """
    if not targets:
        return {}
    queue = _queues.setdefault(asyncio.get_running_loop(), _Queue())
    if queue.open is None:
        queue.open = _Batch()
        queue.open.task = shared_task(_run(queue, queue.open))
    batch = queue.open
    batch.targets |= targets
    # Unlike `wait_for`, this leaves the batch running when one of its waits is cancelled. On
    # Airflow 3.2, a call cancelled half way would leave the triggerer's socket out of step.
    progress = None
    while progress != queue.progress:
        progress = queue.progress
        done, _ = await asyncio.wait([batch.task], timeout=timeout)
        if done:
            return batch.task.result()
    return dict.fromkeys(targets, ObservedState(UNKNOWN, error="no answer in time"))


async def let_others_run() -> None:
    """Let the waits that one look woke go on one by one, so that the loop is never held long."""
    async with _queues.setdefault(asyncio.get_running_loop(), _Queue()).turn:
        await asyncio.sleep(0)


async def _run(queue: _Queue, batch: _Batch) -> dict[Target, ObservedState]:
    async with queue.busy:
        await asyncio.sleep(_GATHER_SECONDS)
        queue.open = None
        by_dag = defaultdict(list)
        for target in batch.targets:
            by_dag[target.dag_id].append(target)
        seen = {}
        for targets in by_dag.values():
            seen.update(await in_thread(look, targets))
            queue.progress += 1
        return seen
