"""Airflow's database in memory, so that the routes' own code can run without Airflow."""

from dataclasses import replace
from itertools import count

from airflow_dwdeps.model.records import Outcome
from airflow_dwdeps.model.whole_tables import variable_name
from airflow_dwdeps.operations.state.database import Health, Heartbeat, Presence
from airflow_dwdeps.operations.state.runs import Run


class MemoryDatabase:
    """Implements what statuses and plans use of `Database` and `PlanStore`."""

    def __init__(self):
        self.stored_runs = {}
        # By a run's primary key and the task's id.
        self.stored_tasks = {}
        self.with_earlier_tries = set()
        self.stored_dismissals = []
        # By a node's key, its `LastWrite`.
        self.stored_last_writes = {}
        self._pks = count(1)

    def add_run(self, dag_id, run_id, run_type, date, run_after, created_at, tasks):
        pk = next(self._pks)
        run = Run(pk, dag_id, run_id, run_type, "running", date, run_after, created_at)
        self.stored_runs[pk], self.stored_tasks[pk] = run, tasks
        return run

    def delete_run(self, run):
        del self.stored_runs[run.pk], self.stored_tasks[run.pk]

    def runs(self, dag_ids):
        for run in sorted(self.stored_runs.values(), key=lambda run: run.run_after):
            if run.dag_id in dag_ids:
                own = run.logical_date, run.run_after, run.created_at
                ids = run.pk, run.dag_id, run.run_id, run.run_type
                yield Run(
                    *ids, self._state_of(run), *own, conf=run.conf, earlier_tries=run.earlier_tries
                )

    def active_run_dag_ids(self):
        return {run.dag_id for run in self.stored_runs.values() if self._state_of(run) == "running"}

    def tasks(self, wanted):
        return [
            (pk, task_id, replace(task, results=None)) for pk, task_id, task in self._of(wanted)
        ]

    def results(self, wanted):
        return [(pk, task_id, -1, t.results) for pk, task_id, t in self._of(wanted) if t.results]

    def presence(self, keys):
        found = {}
        for dag_id, task_id in keys:
            own = (run for run in self.stored_runs.values() if run.dag_id == dag_id)
            if runs := [run for run in own if task_id in self.stored_tasks[run.pk]]:
                scheduled = [
                    run.run_after
                    for run in runs
                    if run.run_type == "scheduled" or run.run_id.startswith("scheduled__")
                ]
                first = min(run.run_after for run in runs)
                found[dag_id, task_id] = Presence(len(runs), first, min(scheduled, default=None))
        return found

    def eventful_tasks(self, keys):
        for pk, task_id, task in self._of(dict.fromkeys(self.stored_runs)):
            if (
                (task.state, task.try_number, task.mark) != ("success", 1, None)
                or (task.record and task.record.overwritten)
                or (pk, task_id) in self.with_earlier_tries
            ):
                yield pk, task_id

    def notable_records(self, fingerprints, runs):
        for pk, task_id, task in self._of(dict.fromkeys(runs)):
            if record := task.record:
                is_unusual = bool(record.without) or task.outcome is not Outcome.RAN
                yield pk, task_id, record.fingerprint, is_unusual

    def versions(self, dag_ids):
        return {}

    def dismissals(self):
        return self.stored_dismissals

    def last_writes(self):
        return {variable_name(key): write for key, write in self.stored_last_writes.items()}

    def health(self):
        return Health(Heartbeat(True, None), Heartbeat(True, None), {"default_pool": 128})

    def shared_backfills(self):
        return {}

    def refusing_backfills(self, dag_ids):
        return ()

    def _of(self, wanted):
        for pk, task_ids in wanted.items():
            for task_id, task in self.stored_tasks[pk].items():
                if task_ids is None or task_id in task_ids:
                    yield pk, task_id, task

    def _state_of(self, run):
        states = {task.state for task in self.stored_tasks[run.pk].values()}
        if states - {"success", "skipped", "failed"}:
            return "running"
        return "failed" if "failed" in states else "success"
