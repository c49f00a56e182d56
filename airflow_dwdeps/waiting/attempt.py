"""One try of a wait: what follows from the states seen, and when to look again.

Its JSON is stored in deferred triggers, so later versions must go on reading it.
"""

from __future__ import annotations

import json
import math
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any, NamedTuple

from airflow_dwdeps.model.external import Probe
from airflow_dwdeps.model.moves import EarlierRun
from airflow_dwdeps.model.needs import Policy, WaitSettings
from airflow_dwdeps.model.results import Results, Row, TargetType, Verdict
from airflow_dwdeps.model.states import FAILED_STATES, MISSING, NOT_DUE, UNKNOWN, is_satisfied
from airflow_dwdeps.schedule.zones import zone

# Seconds between looks while a run is missing because its time has not come yet.
IDLE_INTERVAL = 600
_ROWS_IN_TEXT = 30
# MySQL holds 65,535 bytes of a trigger's arguments, after encryption has added a third.
_PLAIN_ROWS_UP_TO = 30
_EPOCH = datetime.fromtimestamp(0, timezone.utc)
# The type of an extra look-up, which asks whether a run has started: `queued` or `started`.
RUN_START = "run_start"
GIVEN_UP_NOTE = "it was given up when its run was marked or timed out, so it must be cleared"


class Target(NamedTuple):
    """What one row is looked up by. Waits that have the same target share one look at it."""

    dag_id: str
    task_id: str | None
    # The time of its run, in UTC.
    run_time: datetime
    type: str = TargetType.TASK
    # For `run_start`, and the types that are found by their run's id.
    run_id: str | None = None
    # For the type `table`, which has no DAG and no time.
    probe: Probe | None = None
    has_manual_try: bool = False
    run_slots: int = 0
    before_move: EarlierRun | None = None


class ObservedState(NamedTuple):
    state: str
    run_id: str | None = None
    # Why the state is unknown.
    error: str = ""
    # Whether it is skipped only because its run was marked or timed out.
    given_up: bool = False
    # If a hold has stopped it: a sentence that names the held instance.
    hold: str = ""
    # Why Airflow will never tell this task whether the instance satisfies it.
    refusal: str = ""
    note: str = ""
    # The map indexes that are skipped, each with its own mark. A task that is not mapped has -1.
    skipped_indexes: tuple[int, ...] = ()
    # Why its reader goes on without this added day.
    not_awaited: str = ""
    # Whether this is the state of its target's `before_move`.
    is_before_move: bool = False


def table_target(probe: Probe) -> Target:
    return Target("", None, _EPOCH, TargetType.TABLE, probe=probe)


def run_target(row: Row) -> Target:
    """Return the target that asks whether the run in which a row's task was found has started."""
    return Target(row.dag_id, None, _EPOCH, RUN_START, row.run_id)


def target_of(row: Row) -> Target:
    if row.probe:
        return table_target(row.probe)
    run_id = row.run_id if row.type in TargetType.BY_RUN_ID else None
    run_time = row.target.astimezone(timezone.utc)
    details = row.has_manual_try, row.run_slots, row.before_move
    return Target(row.dag_id, row.task_id, run_time, row.type, run_id, None, *details)


@dataclass(frozen=True, slots=True)
class WaitAttempt:
    results: Results
    interval: float
    require: str = "all"
    on_failed: Policy = Policy.WAIT
    on_skipped: Policy = Policy.WAIT
    # Whether it may look more and less often than its interval says: see `pace`.
    adapts: bool = False

    @classmethod
    def begin(
        cls,
        at: datetime,
        zone_name: str,
        rows: Iterable[Row],
        settings: WaitSettings,
        since: datetime,
        require: str = "all",
    ) -> WaitAttempt:
        """Return an attempt that has not looked yet. Its timeout counts from `since`."""
        tz, timeout = zone(zone_name), settings.timeout
        deadline = None if timeout is None else local(since + timedelta(seconds=timeout), tz)
        results = Results(local(at, tz), deadline, tuple(in_zone(row, tz) for row in rows))
        policies = settings.on_failed, settings.on_skipped
        return cls(results, settings.poke_interval, require, *policies, settings.adapts)

    @property
    def targets(self) -> set[Target]:
        return {target_of(row) for row in self.results.rows}

    @property
    def task_targets(self) -> set[Target]:
        """The targets that Airflow knows about, as opposed to a warehouse."""
        return {target_of(row) for row in self.results.rows if not row.probe}

    @property
    def open_probes(self) -> set[Probe]:
        return {row.probe for row in self.results.rows if row.probe and not row.satisfied}

    @property
    def can_end_on_one_row(self) -> bool:
        """Tell whether one row can end it while others are still open."""
        policies = {self.on_failed, self.on_skipped}
        return self.require == "any" or not policies.isdisjoint({Policy.FAIL, Policy.SKIP})

    @property
    def is_over(self) -> bool:
        return self.results.verdict is not Verdict.WAITING

    def with_rows(self, rows: tuple[Row, ...]) -> WaitAttempt:
        return replace(self, results=replace(self.results, rows=rows))

    def failed(self, message: str) -> WaitAttempt:
        """Return the attempt as ended, because no waiting could help."""
        return replace(self, results=replace(self.results, verdict=Verdict.FAILED, message=message))

    def after(self, seen: Mapping[Target, ObservedState], now: datetime) -> WaitAttempt:
        """Return the attempt after a look. Only this look counts, not a success seen earlier.

        The exception is a table that the look left out, since asking a warehouse costs more. Its
        row stays as it is, and the node's last check looks at it again.
        """
        rows = tuple(
            row
            if row.probe and target_of(row) not in seen
            else updated_row(row, seen[target_of(row)], self.on_skipped)
            for row in self.results.rows
        )
        verdict, message = self._judge(rows, now)
        hold = self._hold(rows, seen)
        if hold and any(row.state == NOT_DUE for row in rows):
            # Keep waiting: the hold may be lifted and repaired before the node's own time.
            verdict, message, hold = Verdict.WAITING, "", ""
        elif hold:
            verdict, message = Verdict.FAILED, f"Not waiting, because {hold}"
        errors = sorted({seen[target_of(row)].error for row in rows if not row.probe} - {""})
        if errors and verdict is not Verdict.PASSED:
            message = f"{message} A call to Airflow's API failed: {'; '.join(errors)}".strip()
        results = replace(self.results, rows=rows, verdict=verdict, message=message, hold=hold)
        return replace(self, results=results)

    def _hold(self, rows: tuple[Row, ...], seen: Mapping[Target, ObservedState]) -> str:
        """Return the hold that keeps the wait from ever passing. No policy overrules one."""
        holds = [
            seen[target_of(row)].hold if row.state in FAILED_STATES and not row.satisfied else ""
            for row in rows
        ]
        if self.require == "any" and not all(holds):
            return ""
        return next(filter(None, holds), "")

    def _policy(self, row: Row) -> Policy:
        """Return what to do about a row that is not satisfied."""
        if row.state == "skipped":
            # If skips pass and this one did not, it was given up, which is a kind of failure.
            return self.on_failed if self.on_skipped is Policy.PASS else self.on_skipped
        return self.on_failed if row.state in FAILED_STATES else Policy.WAIT

    def _judge(self, rows: tuple[Row, ...], now: datetime) -> tuple[Verdict, str]:
        open_rows = [row for row in rows if not row.satisfied]
        if not open_rows or (self.require == "any" and len(open_rows) < len(rows)):
            return Verdict.PASSED, ""
        not_awaited = [row for row in open_rows if self._policy(row) is not Policy.WAIT]
        if not_awaited and (self.require == "all" or len(not_awaited) == len(rows)):
            if any(self._policy(row) is Policy.FAIL for row in not_awaited):
                return Verdict.FAILED, f"Failing by policy: {listed(not_awaited)}."
            return Verdict.SKIPPED, f"Skipping by policy: {listed(not_awaited)}."
        if self.results.deadline and now >= self.results.deadline:
            return Verdict.TIMED_OUT, f"Timed out. Still missing: {listed(open_rows)}."
        return Verdict.WAITING, ""

    def next_look(self, now: datetime) -> datetime:
        """Return the time of the next look. It is aligned to the clock, so waits share calls."""
        # Any row can change at any moment, except that of a run whose time is still to come.
        dues = [
            row.target if row.state in (MISSING, NOT_DUE) and not row.probe else now
            for row in self.results.rows
            if not row.satisfied
        ]
        due = min(dues) if self.can_end_on_one_row else max(dues)
        at = next_tick(max(now, due), self.interval)
        if due > now:
            at = min(at, next_tick(now, IDLE_INTERVAL))
        if self.results.deadline:
            at = min(at, self.results.deadline)
        own_times = [row.target for row in self.results.rows if row.state == NOT_DUE]
        return min([at, *own_times])

    def to_json(self) -> dict[str, Any]:
        data = {
            "results": self.results.to_json(),
            "interval": self.interval,
            "require": self.require,
            "on_failed": self.on_failed.value,
            "on_skipped": self.on_skipped.value,
            **({"adapts": True} if self.adapts else {}),
        }
        if len(self.results.rows) <= _PLAIN_ROWS_UP_TO:
            return data
        return {"zlib": b64encode(zlib.compress(json.dumps(data).encode())).decode()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> WaitAttempt:
        if "zlib" in data:
            data = json.loads(zlib.decompress(b64decode(data["zlib"])))
        return cls(
            results=Results.from_json(data["results"]),
            interval=data["interval"],
            require=data["require"],
            on_failed=Policy(data["on_failed"]),
            on_skipped=Policy(data["on_skipped"]),
            adapts=data.get("adapts", False),
        )


def updated_row(row: Row, observed: ObservedState, on_skipped: Policy | str) -> Row:
    state = observed.state
    if row.probe:
        return replace(row, state=state, satisfied=state == "success", note=observed.error)
    if observed.not_awaited:
        note = f"not awaited, since {observed.not_awaited}"
        return replace(row, state=state, satisfied=True, run_id=observed.run_id, note=note)
    # Why a task was skipped matters only if skips pass.
    is_decided = state == "skipped" and on_skipped != Policy.PASS
    may_be_given_up = observed.given_up or bool(observed.refusal)
    satisfied = is_satisfied(state, on_skipped, given_up=may_be_given_up)
    note = GIVEN_UP_NOTE if observed.given_up else observed.hold or observed.refusal
    # An earlier note is about the state that the row had when the note was written.
    is_same_state = UNKNOWN in (row.state, state) or row.state == state
    earlier_note = row.note if is_same_state and not (satisfied or row.satisfied) else ""
    return replace(
        row,
        state=state,
        satisfied=satisfied,
        run_id=row.run_id if row.type in TargetType.BY_RUN_ID else observed.run_id,
        note=note or observed.note or earlier_note,
        is_before_move=observed.is_before_move,
        is_refused=bool(observed.refusal) and not is_decided,
    )


def now() -> datetime:
    return datetime.now(timezone.utc)


def in_zone(row: Row, tz: tzinfo) -> Row:
    """Return the row with its times as the waiting task's zone shows them."""
    scheduled = row.scheduled and local(row.scheduled, tz)
    return replace(row, target=local(row.target, tz), scheduled=scheduled)


def local(moment: datetime, tz: tzinfo) -> datetime:
    # With a fixed offset. In a named zone, Python takes the two 02:30 of a clock change as equal.
    return datetime.fromisoformat(moment.astimezone(tz).isoformat())


def next_tick(after: datetime, interval: float) -> datetime:
    ticks = math.floor(after.timestamp() / interval) + 1
    return _EPOCH + timedelta(seconds=ticks * interval)


def listed(rows: list[Row]) -> str:
    items = [
        f"{row.upstream} {_which(row)} is {row.state}" + (f" ({row.note})" if row.note else "")
        for row in rows[:_ROWS_IN_TEXT]
    ]
    more = len(rows) - len(items)
    return "; ".join(items) + (f"; and {more} more" if more else "")


def _which(row: Row) -> str:
    return f"({row.probe.condition})" if row.probe else f"at {_time(row)}"


def _time(row: Row) -> str:
    return (row.scheduled or row.target).isoformat()


def report(results: Results) -> str:
    """Return the results list for a log. Of a long one, the open rows come first."""
    rows = list(results.rows)
    if len(rows) > _ROWS_IN_TEXT:
        rows = sorted(rows, key=lambda row: row.satisfied)[:_ROWS_IN_TEXT]
    satisfied = sum(row.satisfied for row in results.rows)
    head = f"Dependency check {results.verdict.value}: {satisfied} of {len(results.rows)} satisfied"
    if results.verdict is Verdict.WAITING:
        head += f", until {results.deadline.isoformat()}" if results.deadline else ", no timeout"
    lines = [f"{head}. {results.message}".rstrip()]
    width = max((len(row.upstream) for row in rows), default=0)
    for row in rows:
        status = "satisfied" if row.satisfied else "not satisfied"
        which = row.probe.condition if row.probe else _time(row)
        cells = (row.upstream.ljust(width), which, row.state, status, row.note)
        lines.append(f"  {'  '.join(cells)}".rstrip())
    if more := len(results.rows) - len(rows):
        lines.append(f"  and {more} more, listed in the XCom")
    return "\n".join(lines)
