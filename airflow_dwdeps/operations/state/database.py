"""All that `operations` reads from Airflow's database. `airflow_db/reading.py` implements it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Protocol

from airflow_dwdeps.model.dismissals import Dismissal
from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.model.results import Results
from airflow_dwdeps.model.whole_tables import LastWrite
from airflow_dwdeps.operations.state.dag_summary import Dag
from airflow_dwdeps.operations.state.runs import Run, TaskState

# By a run's primary key: the ids of some of its tasks, or None for all.
WantedTasks = Mapping[int, Collection[str] | None]


class Presence(NamedTuple):
    """Which runs have a task. The times are their `run_after`."""

    runs: int
    first: datetime
    first_scheduled: datetime | None


class TryRow(NamedTuple):
    run_pk: int
    task_id: str
    state: str | None
    end: datetime | None


class Heartbeat(NamedTuple):
    is_alive: bool
    at: datetime | None


class Health(NamedTuple):
    scheduler: Heartbeat
    triggerer: Heartbeat
    # The slots of each pool; -1 means unlimited.
    pools: Mapping[str, int]


class Database(Protocol):
    """A method that takes `keys` may answer for further tasks too."""

    def runs(self, dag_ids: Collection[str], *, newest_only: bool = False) -> Iterable[Run]:
        """Return all runs of these DAGs without their tasks, the oldest first."""

    def active_run_dag_ids(self) -> Collection[str]:
        """Return the DAGs that have a queued or running run."""

    def tasks(self, wanted: WantedTasks) -> Iterable[tuple[int, str, TaskState]]:
        """Return each map index of these tasks, with its record and its mark."""

    def results(self, wanted: WantedTasks) -> Iterable[tuple[int, str, int, Results]]:
        """Return the results lists of these tasks, each with its map index."""

    def presence(self, keys: Collection[TaskKey]) -> Mapping[TaskKey, Presence]: ...

    def eventful_tasks(self, keys: Collection[TaskKey]) -> Iterable[tuple[int, str]]:
        """Return the run and id of each task that did not simply succeed at its first try.

        It has another state, or was retried, cleared or marked, or was added to a run that had
        ended.
        """

    def notable_records(
        self, fingerprints: Mapping[TaskKey, str], runs: Collection[int]
    ) -> Iterable[tuple[int, str, str, bool]]:
        """Return at least the records that have another fingerprint than this, or are unusual.

        That of a task which did not run, or ran without an input, is unusual. Each comes as its
        run, task id and fingerprint, and whether it is unusual.
        """

    def tries(self, keys: Collection[TaskKey], since: datetime) -> Iterable[TryRow]:
        """Return every try in the runs since then. A marked one ends when it was marked."""

    def durations(
        self, keys: Collection[TaskKey], since: datetime
    ) -> Iterable[tuple[TaskKey, timedelta]]:
        """Return how long the successes since then took, the newest first."""

    def versions(self, dag_ids: Collection[str]) -> Mapping[str, dict[Any, datetime]]:
        """Return when each DAG's versions were created, by their ids, the oldest first."""

    def earlier_dag(self, version_id: Any) -> Dag:
        """Return a DAG as it was in a version that is not its latest."""

    def dismissals(self) -> Iterable[Dismissal]:
        """Return all that were ever stored, also those that have lapsed."""

    def last_writes(self) -> Mapping[str, LastWrite]:
        """Return what nodes have noted of their writes, by Variable name."""

    def health(self) -> Health: ...

    def release(self) -> None:
        """Give the connection back until the next query."""
