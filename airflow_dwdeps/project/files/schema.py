"""The models of `dwdeps.yml`, `workflow.yml` and a node's YAML file.

Only the keys that a file sets pass on, so the defaults here are for the JSON Schemas.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.control import DEFAULT_PASSES, MAX_PASSES
from airflow_dwdeps.model.dependency import Dependency, checked_items
from airflow_dwdeps.model.external import partition_columns
from airflow_dwdeps.model.needs import POKE_INTERVAL, TIMEOUT
from airflow_dwdeps.model.promise import WARN_BEFORE
from airflow_dwdeps.project.files import field_types as v
from airflow_dwdeps.project.files.alerts_schema import Alerts, ReadyBy
from airflow_dwdeps.project.files.audit_entries import Audits
from airflow_dwdeps.project.files.environments_schema import Environments
from airflow_dwdeps.project.files.external_entries import External
from airflow_dwdeps.schedule.matching import Rule
from airflow_dwdeps.schedule.offsets import SAME_TIME

_Mode = Literal["nearest", "range", "set", "latest", "since_last", "previous", "days"]
_Write = Literal["slice", "whole", "merge", "append", "cumulative", "unknown"]


class _Waiting(v.Keys):
    poke_interval: v.Interval = Field(POKE_INTERVAL, description="Time between looks: 5s to 10m.")
    timeout: v.Timeout | None = Field(TIMEOUT, description="Seconds, or such as 6h; null is none.")
    on_failed: v.OnFailed = Field("wait", description="What to do about a failed upstream.")
    on_skipped: v.OnSkipped = Field("wait", description="What to do about a skipped upstream.")
    retries: int | None = Field(None, ge=0, description="Further tries after a timeout.")
    retry_delay: v.Duration | None = Field(None, description="Time between tries.")


class Wait(_Waiting):
    """Settings of generated waits. The timeout counts from when the last instance is due."""

    on_unfilled: v.CaseFree[Literal["fail", "pass"]] = Field(
        "fail", description="What to do about a staging table whose writer did not really run."
    )


class CheckItem(v.Keys):
    """A run of another DAG, or one task of it, at an offset from the own scheduled time."""

    dag_id: v.AirflowId = Field(description="The upstream DAG.")
    task_id: v.AirflowId | None = Field(None, description="One task; else the whole run.")
    offset: v.Text = Field(SAME_TIME, description="Such as $<yyyyMMddHHmmss-1d-1h>.")

    def dependency(self) -> Dependency:
        return Dependency(self.dag_id, self.task_id, self.offset)

    @model_validator(mode="after")
    def _valid(self) -> CheckItem:
        self.dependency()
        return self


class Check(_Waiting):
    """The arguments of a DependencyCheckSensor."""

    dependencies: v.Many[CheckItem] = Field(description="1 to 20 items.")
    require: v.Require = Field("all", description="Whether all items must hold, or any.")
    deferrable: bool = Field(True, description="Wait in the triggerer, without a worker.")
    mode: Literal["poke"] = Field("poke", description="Reschedule mode is not supported.")
    soft_fail: bool = Field(False, description="End as skipped instead of failed.")

    @model_validator(mode="after")
    def _valid(self) -> Check:
        checked_items([item.dependency() for item in self.dependencies], None)
        return self


class InputEntry(v.Keys):
    """An output, a node or a hand-written DAG to wait for, and which of its instances."""

    output: v.Name | None = Field(None, description="An output name, such as a table.")
    node: v.Text | None = Field(None, description="A node, as workflow.node or by its id.")
    mode: v.CaseFree[_Mode] = Field("nearest", description="Which instances to wait for.")
    range: list[v.RangeEnd] | None = Field(
        None, description="For mode range: both ends, as in [-12h, 4h]. A bare number is minutes."
    )
    times: v.Many[v.TimeOfDay] = Field([], description="For mode set: times of day.")
    days: v.Days | None = Field(
        None, description="For mode days: so many up to the business date, or `month`."
    )
    dag: v.AirflowId | None = Field(None, description="The hand-written DAG that makes it.")
    task: v.AirflowId | None = Field(None, description="That DAG's task; else its whole run.")
    schedule: v.Cron | None = Field(None, description="That DAG's schedule.")
    timezone: v.Timezone | None = Field(None, description="That DAG's zone; else the workflow's.")
    start_date: v.Date | None = Field(None, description="That DAG's start date.")
    end_date: v.EndDate | None = Field(None, description="That DAG's end date.")

    @model_validator(mode="after")
    def _valid(self) -> InputEntry:
        if not (self.output or self.node or self.dag):
            raise DwdepsError("The entry names nothing", "Give `output`, `node` or `dag`.")
        if self.node and (self.output or self.dag):
            raise DwdepsError("`node` stands beside `output` or `dag`", "Make two entries.")
        for key in ("task", "schedule", "timezone", "start_date", "end_date"):
            if getattr(self, key) and not self.dag:
                raise DwdepsError(f"`{key}` describes a hand-written DAG", "Name it in `dag`.")
        if self.dag and not self.schedule:
            raise DwdepsError(
                f"The schedule of {self.dag} is not given",
                "Add `schedule`, which decides the runs to wait for.",
            )
        if self.range is not None and len(self.range) != 2:
            raise DwdepsError("A range has two ends", "Write it as in [-12h, 4h].")
        if self.mode == "days" and not self.days:
            raise DwdepsError("mode days needs `days`", "Add `days: 7`, or `days: month`.")
        if self.days and (self.mode != "days" or self.range or self.times):
            raise DwdepsError(
                "`days` has a meaning only in mode days",
                "Write `mode: days` without `range` and `times`, or remove `days`.",
            )
        if not self.days:
            Rule.from_json(self.model_dump())
        return self


class OutputEntry(v.Keys):
    """A name for this node and, for a table, how the node writes it."""

    output: v.Name = Field(description="An output name, such as a table.")
    write: v.CaseFree[_Write] | None = Field(None, description="Replaces what the SQL shows.")
    partition: v.Text | None = Field(None, description="Its slice, such as ds=${bizdate}.")

    @model_validator(mode="after")
    def _valid(self) -> OutputEntry:
        partition_columns(self.partition or "")
        return self


def _entry(value: object) -> object:
    return {"output": value} if isinstance(value, str) else value


_Input = Annotated[InputEntry, BeforeValidator(_entry, json_schema_input_type=str | InputEntry)]
_Output = Annotated[OutputEntry, BeforeValidator(_entry, json_schema_input_type=str | OutputEntry)]


_RunMode = Literal["normal", "dry", "hold"]


class RunKey(v.Keys):
    """A dry run or a hold, with its dates and reason."""

    mode: v.CaseFree[_RunMode] = Field(description="normal, dry or hold.")
    first: v.FirstDay | None = Field(
        None, alias="from", description="The first scheduled date that it covers."
    )
    until: v.LastDay | None = Field(None, description="The last scheduled date that it covers.")
    reason: v.Prose | None = Field(None, description="Shown with each instance that it stops.")

    @model_validator(mode="after")
    def _valid(self) -> RunKey:
        if self.until and self.mode == "normal":
            raise DwdepsError("`until` ends a dry run or a hold", "Remove it, or change `mode`.")
        if self.first and self.mode == "normal":
            raise DwdepsError("`from` begins a dry run or a hold", "Remove it, or change `mode`.")
        if self.first and self.until and self.until < self.first:
            raise DwdepsError(f"`until` ({self.until}) lies before `from` ({self.first})")
        return self


_Run = Annotated[RunKey, v.short_for("mode", _RunMode | RunKey)]


class _AnyFile(v.Keys):
    project: v.NamePart | None = Field(None, description="Prefix of bare table names.")
    dialect: v.Dialect | None = Field(None, description="odps, hologres, or a sqlglot dialect.")
    database: v.NamePart | None = Field(None, description="Completes names after the project.")
    schema_: v.NamePart | None = Field(
        None, alias="schema", description="Completes names after the database."
    )
    conn_id: v.Text | None = Field(None, description="The Airflow connection.")
    operator: v.ImportPath | None = Field(None, description="An operator's import path.")
    args: v.OrEmpty[dict[str, Any]] = Field(
        {}, description="Arguments of the operator, such as retries, pool and owner. They merge."
    )
    parameter_style: v.CaseFree[Literal["dataworks", "wedata"]] = Field(
        "dataworks", description="Whose rules the scheduling parameters follow."
    )
    parameters: v.OrEmpty[dict[str, v.ParameterValue]] = Field(
        {}, description="Expressions or plain text for ${name}. They merge."
    )
    run: _Run = Field(
        default_factory=RunKey.model_construct,
        description="dry succeeds without running; hold does not run, and blocks its readers.",
    )
    rerun: v.CaseFree[Literal["always", "on_failure", "never"]] = Field(
        "always", description="Whether backfill, repair and rerun may run an instance again."
    )
    audits: Audits = Field([], description="Checks on the written rows. [] removes inherited ones.")
    alerts: Alerts | None = Field(None, description="Who hears of root causes and of promises.")
    warn_before: v.Duration = Field(
        WARN_BEFORE, description="How close to ready_by a forecast may come before it is at risk."
    )
    auto_parse: bool = Field(True, description="false uses only declared inputs and outputs.")
    jinja: bool = Field(True, description="false sends SQL without Jinja.")
    encoding: v.Encoding = Field("utf-8", description="The encoding of SQL files.")
    wait: v.OrEmpty[Wait] = Field(
        default_factory=Wait.model_construct, description="Settings of generated waits."
    )


class _DagFile(_AnyFile):
    timezone: v.Timezone = Field("UTC", description="The zone of the schedule and of dates.")
    start_date: v.Date | None = Field(None, description="No run is scheduled before it.")
    end_date: v.EndDate | None = Field(None, description="No run is scheduled after it.")
    catchup: bool | None = Field(None, description="Whether Airflow creates missed runs.")
    dag_args: v.OrEmpty[dict[str, Any]] = Field(
        {}, description="Further arguments of the DAG, such as tags. They merge."
    )
    assets: bool = Field(False, description="Make each written table an Airflow Asset.")


class Accept(v.Keys):
    """By an error's code, the files and folders in which it is a false alarm."""

    lineage_mismatch: v.Many[v.Text] = Field(
        [], alias="lineage-mismatch", description="No dependency of these nodes is missing."
    )
    template_in_text: v.Many[v.Text] = Field(
        [], alias="template-in-text", description="Their Jinja and `$` are meant as they stand."
    )
    asynchronous_statement: v.Many[v.Text] = Field(
        [], alias="asynchronous-statement", description="Nothing needs their background work."
    )
    hidden_failure: v.Many[v.Text] = Field(
        [], alias="hidden-failure", description="A write of theirs may fail without harm."
    )
    unordered_writers: v.Many[v.Text] = Field(
        [], alias="unordered-writers", description="They never run beside the other writers."
    )


class ProjectFile(_DagFile):
    """dwdeps.yml: the settings of a whole project."""

    version: v.Version = Field(v.VERSION, description="The version of this format.")
    temp_prefixes: v.Many[v.Pattern] = Field([], description="Tables that lineage ignores.")
    external: v.Many[External] = Field(
        [], description="Tables that no node produces. With `ready` or `partition`, readers wait."
    )
    shared_outputs: v.Many[v.Pattern] = Field(
        [], description="Tables that several nodes may write. Readers wait for all writers."
    )
    ignore: v.Many[v.Text] = Field([], description="Files that are not nodes.")
    definitions: v.Many[v.Text] = Field(
        [], description="Files that never run, but are read for views, routines and table keys."
    )
    accept: v.OrEmpty[Accept] = Field(
        default_factory=Accept.model_construct,
        description="Files in which an error is a false alarm, as in {lineage-mismatch: [procs/]}.",
    )
    rebuilds: v.Many[v.Text] = Field(
        [], description="Files that are meant to empty or replace their tables on every run."
    )
    extensions: v.Many[v.Extension] = Field([".sql"], description="The endings of SQL nodes.")
    aliases: v.Aliases = Field(
        {}, description="Other names of a project or database, such as {shop_dev: shop}."
    )
    environments: Environments = Field({}, description="By name, where nodes write in a trial.")


class WorkflowFile(_DagFile):
    """workflow.yml: the settings of one DAG."""

    schedule: v.Cron | None = Field(
        description="Five-field cron, a preset such as @daily, or null for manual only."
    )
    name: v.AirflowId | None = Field(None, description="Replaces the folder's name everywhere.")
    dag_id: v.AirflowId | None = Field(None, description="The DAG's id; else the folder's name.")
    description: v.Prose | None = Field(None, description="Shown as the DAG's description.")


class Loop(v.Keys):
    """Runs the node's SQL or script several times, within its one task."""

    for_each: v.Many[v.Text] = Field([], description="A value such as ${regions}, or a list.")
    while_: v.Text | None = Field(None, alias="while", description="Is asked after each pass.")
    max_passes: int = Field(DEFAULT_PASSES, ge=1, le=MAX_PASSES, description="More is an error.")

    @model_validator(mode="after")
    def _valid(self) -> Loop:
        if bool(self.for_each) == bool(self.while_):
            raise DwdepsError("A loop needs either `for_each` or `while`", "Give one of them.")
        return self


class NodeFile(_AnyFile):
    """The settings of a SQL node, or a node of its own."""

    description: v.Prose | None = Field(None, description="Shown as the task's documentation.")
    schedule: v.NodeCron = Field("", description="Its own cron; else that of its workflow.")
    start_date: v.Date | None = Field(None, description="It has no instance before this.")
    end_date: v.EndDate | None = Field(None, description="It has no instance after this.")
    ready_by: ReadyBy | None = Field(
        None, description='A promise: a time such as "07:00", or a duration such as 45m.'
    )
    id: v.NodeId | None = Field(None, description="Pins the id in project.<id>_out.")
    renamed_from: v.Many[v.AirflowId] = Field(
        [], description="Its earlier workflow.node, under which its history is found."
    )
    default_output: v.Name | None = Field(
        None, description="Replaces the output named after the node; null removes it."
    )
    outputs: v.Many[_Output] = Field([], description="Further names, or how it writes a table.")
    inputs: v.Many[_Input] = Field([], description="What it waits for, besides what it reads.")
    exclude_inputs: v.Many[v.Name] = Field(
        [], description="Tables that its SQL reads and that it does not wait for."
    )
    depends_on_past: bool = Field(False, description="Wait for the own previous instance.")
    script: v.Script | None = Field(None, description="A .sh or PyODPS .py file to run.")
    result: bool = Field(False, description="Keep its last query's rows or last printed line.")
    values: v.OrEmpty[dict[v.ValueName, v.Text]] = Field(
        {}, description="For each ${name}, the node whose result it stands for."
    )
    when: v.Text = Field("", description="Unless this holds, it is not chosen.")
    join: v.CaseFree[Literal["any", "always"]] | None = Field(
        None, description="Run if any input was chosen, or even if none was."
    )
    loop: Loop | None = Field(None, description="Run its SQL or script several times.")
    sync: v.Path | None = Field(None, description="A file with a DataWorks sync job's JSON.")
    check: Check | None = Field(None, description="Makes the node a dependency check.")
    virtual: bool = Field(False, description="Makes a node that does nothing and succeeds.")
