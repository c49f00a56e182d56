"""What a node needs from other runs, and the settings of the task that waits for it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from airflow_dwdeps.model.run_setting import NORMAL_RUN, RunSetting
from airflow_dwdeps.model.timing import Timing
from airflow_dwdeps.schedule.matching import Rule

POKE_INTERVAL = 10
POKE_INTERVAL_RANGE = (5, 600)
TIMEOUT = 6 * 60 * 60


class Policy(str, Enum):
    """What a wait does about an upstream instance that failed or was skipped."""

    WAIT = "wait"
    FAIL = "fail"
    SKIP = "skip"
    PASS = "pass"


@dataclass(frozen=True, slots=True)
class WaitSettings:
    """The `wait` settings of a node. Durations are seconds; None retries are Airflow's own."""

    poke_interval: float = POKE_INTERVAL
    timeout: float | None = TIMEOUT
    retries: int | None = None
    retry_delay: float | None = None
    on_failed: Policy = Policy.WAIT
    on_skipped: Policy = Policy.WAIT
    # Without a `poke_interval` of its own, a wait looks more or less often as its upstreams move.
    adapts: bool = False
    # Whether it reads a dated whole table that its writer has left as it was.
    passes_unfilled: bool = False


@dataclass(frozen=True, slots=True)
class Need:
    """A node's need for the instances of one producer that a rule chooses."""

    # `workflow.node`; for a hand-written DAG, `dag.task`, or `dag` alone for its whole run.
    upstream: str
    dag_id: str
    task_id: str | None
    rule: Rule
    # The producer's. It lacks a schedule only where the need is an edge inside one run.
    timing: Timing
    # Whether the producer is `depends_on_past`.
    sequential: bool = False
    # Whether the producer makes no data itself, and so stands for its own inputs.
    passes_through: bool = False
    # The producer's. Its dry instances stand for their inputs too.
    run: RunSetting = NORMAL_RUN
    # Whether an `inputs` entry with `dag` names the producer.
    is_handwritten: bool = False
    # Whether the producer's tables have no dates, so that a later success serves as well.
    later_serves: bool = False
    # The producer's.
    earlier_keys: tuple[tuple[str, str], ...] = ()
