"""Read each node's own files into a draft: its kind, its outputs and its unresolved inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from airflow_dwdeps.lineage.model import Origin, RowChange, TableRef
from airflow_dwdeps.lineage.names import Namespace
from airflow_dwdeps.lineage.slice_facts import SliceFacts
from airflow_dwdeps.model.dependency import has_spare_items
from airflow_dwdeps.model.node import NodeKind, Output
from airflow_dwdeps.model.project import WAIT_SUFFIX, Code, Finding
from airflow_dwdeps.model.sync import SyncJob
from airflow_dwdeps.model.timing import Timing
from airflow_dwdeps.project.files.discovery import (
    MAX_ID_LENGTH,
    PROJECT_FILE,
    SQL_ENDINGS,
    NodeFiles,
    id_problem,
)
from airflow_dwdeps.project.files.possible_outputs import PossibleOutputs, in_any_project
from airflow_dwdeps.project.files.settings import Settings
from airflow_dwdeps.project.files.sql import SqlFile, SqlSummary
from airflow_dwdeps.project.linking.workflow_drafts import WorkflowDraft, stand_in
from airflow_dwdeps.schedule.matching import Mode, Rule
from airflow_dwdeps.schedule.parameters import numeric_id

NEAREST = Rule()
OUT_SUFFIX = "_out"
# The keys that decide what a node's tables are called, and which they are.
NAMING_KEYS = (
    "project",
    "database",
    "schema",
    "aliases",
    "dialect",
    "encoding",
    "auto_parse",
    "jinja",
    "temp_prefixes",
    "definitions",
)
# The keys that make a node of a YAML file alone.
_KIND_KEYS = {
    "operator": NodeKind.OPERATOR,
    "script": NodeKind.OPERATOR,
    "sync": NodeKind.OPERATOR,
    "check": NodeKind.CHECK,
    "virtual": NodeKind.VIRTUAL,
}
_EMPTY_SUMMARY = SqlSummary()
_NO_VALUES: Mapping[str, Any] = {}


class Request(NamedTuple):
    """An input before it is resolved. `entry` is its item of `inputs`, if it has one."""

    name: str
    written: str
    origin: Origin
    file: str
    line: int
    rule: Rule = NEAREST
    entry: Mapping[str, Any] = _NO_VALUES
    # The views and routines through which the node reads it, from the node's side.
    via: tuple[str, ...] = ()

    def names_node(self, typed: str) -> bool:
        """Tell whether its entry names that node, either of them with or without its workflow."""
        one, other = sorted((self.entry.get("node") or "", typed), key=len)
        return f".{other}".endswith(f".{one}")

    def finding(self, code: Code, message: str) -> Finding:
        if self.via and code is Code.MISSING_PRODUCER:
            message += f" It is read through {', '.join(self.via)}."
        return Finding(code, self.file, self.line, message)


@dataclass(slots=True, eq=False)
class NodeDraft:
    workflow: WorkflowDraft
    files: NodeFiles
    settings: Settings
    name: str
    # The keys of its own YAML file.
    own: Mapping[str, Any]
    findings: list[Finding]
    id: str = ""
    kind: NodeKind = NodeKind.SQL
    # That of its SQL file. Whatever looks into it must take it from `sql`.
    text: str | None = None
    # Whether more of that text counts than its summary shows, so that no edit to it is minor.
    depends_on_text: bool = False
    has_first_day_heading: bool = False
    script: str | None = None
    # The other files that its script runs, sources, imports or sends.
    script_files: Sequence[str] = ()
    sync: SyncJob | None = None
    output_id: str = ""
    # `project.<id>_out`
    id_output: Output = field(init=False)
    # The output named after the node, or `default_output`. A table of that name replaces it.
    default: Output | None = None
    # What it writes or declares, each with its name as written.
    outputs: Sequence[tuple[Output, str]] = ()
    excluded: Sequence[str] = ()
    changes: Sequence[RowChange] = ()
    slices: SliceFacts = _EMPTY_SUMMARY.slices
    # The outputs that one of its queries reads too.
    own_reads: Sequence[TableRef] = ()
    requests: Sequence[Request] = ()
    # Names such as DuckDB's `raw.json`, which `open_inputs` may turn into requests.
    inputs_or_files: Sequence[Request] = ()
    # For a table that is named only through a search path, the names that the engine tries next.
    further_meanings: Mapping[str, Sequence[str]] = field(default_factory=dict)
    possible_outputs: PossibleOutputs | None = None
    # Set if it has a schedule or dates of its own. `workflow` may then be a companion DAG.
    own_timing: Timing | None = None
    earlier_keys: tuple[tuple[str, str], ...] = ()
    # The digests of the texts that it runs, from which its fingerprint is made.
    code: list[str] = field(default_factory=list)
    writing_calls: Sequence[str] = ()

    @property
    def sql(self) -> str | None:
        self.depends_on_text = True
        return self.text

    @property
    def timing(self) -> Timing:
        return self.own_timing or self.workflow.timing

    @property
    def code_file(self) -> str:
        """The file to which the lines of its tables and statements belong."""
        return self.script if self.script and "script" in self.own else self.files.file

    @property
    def has_last_word(self) -> bool:
        """Whether it is a script whose declared tables win where its SQL would cause an error."""
        is_declared = "inputs" in self.own or "outputs" in self.own
        return "script" in self.own and is_declared and "auto_parse" not in self.own

    def spellings(self, name: str, written: str) -> tuple[str, ...]:
        """Return the forms of one of its tables that a pattern in dwdeps.yml may fit."""
        namespace = self.settings.parse_options.namespace
        found = [name, written]
        if "{" in written:
            unfilled = replace(namespace, constants=()).complete_table(written)
            found += namespace.with_constants(written), unfilled
        if (
            "." not in written
            and name.count(".") == 2
            and name != namespace.complete_table(written)
        ):
            # After `USE SCHEMA crm`, `orders` is the same as a written `crm.orders`.
            found.append(name.partition(".")[2])
        return tuple(found)

    @property
    def passes_through(self) -> bool:
        if self.own.get("when") or self.own.get("join"):
            return False
        check = self.own.get("check") or {}
        spare = has_spare_items(check.get("dependencies", ()), check.get("require"))
        return self.kind.passes_through(has_inputs=bool(self.requests), has_spare_items=spare)


def name_nodes(workflow: WorkflowDraft, settings: Mapping[str, Settings]) -> list[NodeDraft]:
    """Return a workflow's nodes, sorted. Even a broken one gets a unique, valid task id."""
    groups = defaultdict(list)
    for files in workflow.folder.nodes:
        groups[files.stem].append(files)
    taken = set(groups)
    drafts = []
    for stem, group in groups.items():
        fault = _name_fault(stem, groups)
        for files in group:
            own = settings[files.file]
            values, findings = (
                (own.document.values, own.document.findings) if files.yaml else (_NO_VALUES, [])
            )
            name = stand_in(stem, taken) if fault or files is not group[0] else stem
            drafts.append(
                NodeDraft(workflow, files, own, name, values, findings, f"{workflow.name}.{name}")
            )
            if fault:
                _refuse(drafts[-1], fault)
            if len(group) > 1:
                others = ", ".join(other.file for other in group if other is not files)
                fix = "Rename one; the settings of a SQL file must lie in its own folder."
                _refuse(drafts[-1], f"The name {stem} is also that of {others}. {fix}")
    return sorted(drafts, key=lambda draft: draft.name)


def _name_fault(stem: str, stems: Mapping[str, object]) -> str | None:
    if problem := id_problem(stem, MAX_ID_LENGTH - len(WAIT_SUFFIX)):
        fix = "It becomes the task's id, so use letters, digits, `_` and `-`."
        return f"The file's name {stem!r} {problem}. {fix}"
    if stem.endswith(WAIT_SUFFIX) and (other := stem.removesuffix(WAIT_SUFFIX)) in stems:
        return f"The name {stem} is kept for the wait in front of {other}. Rename this file."
    return None


def _refuse(draft: NodeDraft, message: str) -> None:
    draft.findings.append(Finding(Code.CONFIG_ERROR, draft.files.file, 1, message))


def fill(draft: NodeDraft, sql: SqlFile | None) -> SqlSummary:
    """Add all that follows from the node's own files. Return its SQL's tables, less exclusions."""
    draft.text, summary = sql or (None, _EMPTY_SUMMARY)
    draft.has_first_day_heading = bool(draft.text) and summary.has_first_day_heading
    if excluded := draft.own.get("exclude_inputs"):
        summary = summary.without_inputs(excluded, draft.settings.parse_options.namespace)
    parsed = draft.settings.values.get("auto_parse", True)
    if draft.files.yaml:
        _set_kind(draft)
    _add_names(draft)
    _add_tables(draft, summary if parsed else _EMPTY_SUMMARY)
    draft.changes = summary.changes
    draft.findings += _sql_findings(draft, summary, parsed)
    draft.slices, draft.own_reads = summary.slices, summary.own_reads
    draft.code += summary.code
    draft.writing_calls = summary.writing_calls
    draft.further_meanings = {name: further for name, *further in summary.further_meanings}
    if draft.settings.is_broken or (parsed and summary.unparsed):
        draft.possible_outputs = _possible_outputs(draft, summary)
    return summary


def _set_kind(draft: NodeDraft) -> None:
    document = draft.settings.document
    given = [key for key in _KIND_KEYS if draft.own.get(key)]
    if draft.files.sql:
        for key in set(given) - {"operator"}:
            fix = f"Remove it, or give this file a name other than that of {draft.files.sql}."
            draft.findings.append(document.finding(f"A SQL node cannot have `{key}`. {fix}", key))
        if "sql" in draft.own.get("args", ()):
            message = f"args.sql cannot be set here. The SQL is that of {draft.files.sql}."
            draft.findings.append(document.finding(message, "args", "sql"))
        return
    draft.kind = _KIND_KEYS[given[0]] if given else NodeKind.VIRTUAL
    if len(given) > 1:
        message = f"The node has both `{given[0]}` and `{given[1]}`. Keep one of them."
        draft.findings.append(document.finding(message, given[1]))
    elif not given and (stem := draft.files.stem).lower().endswith(SQL_ENDINGS):
        right_name = f"{stem.rpartition('.')[0]}.yml"
        _refuse(draft, f"The settings of {stem} belong in {right_name}. Rename this file.")
    elif not given and not draft.settings.is_unreadable(*_KIND_KEYS):
        _refuse(
            draft,
            f"There is no {draft.files.stem}.sql beside this file, and it has no `operator`, "
            "`script`, `sync`, `check` or `virtual: true`. Add one of them, or remove or ignore "
            "the file.",
        )


def _add_names(draft: NodeDraft) -> None:
    own, namespace = draft.own, draft.settings.parse_options.namespace
    file = draft.files.file

    def place(key: str) -> tuple[Origin, str, int]:
        if key in own:
            return Origin.DEFAULT, draft.files.yaml[0], draft.settings.document.line(key)
        return Origin.DEFAULT, file, 1

    draft.output_id = own.get("id") or numeric_id(draft.id)
    draft.id_output = Output(id_name(draft.output_id + OUT_SUFFIX, namespace), False, *place("id"))
    if default := own.get("default_output", draft.files.stem):
        # An operator that declares nothing is named after its table.
        is_table = draft.kind is NodeKind.OPERATOR and not (own.get("outputs") or own.get("sync"))
        draft.default = Output(namespace.complete(default), is_table, *place("default_output"))


def id_name(written: str, namespace: Namespace) -> str:
    """Complete an `_out` name, which has a project but no database or schema."""
    bare = namespace.project and "." not in written
    return namespace.without_aliases(f"{namespace.project}.{written}" if bare else written)


def _add_tables(draft: NodeDraft, summary: SqlSummary) -> None:
    file, namespace = draft.code_file, draft.settings.parse_options.namespace
    outputs = [
        (Output(name, True, origin, file, line), written)
        for name, written, line, origin in summary.outputs
    ]
    requests = [
        Request(name, written, origin, file, line, via=summary.via.get(name, ()))
        for name, written, line, origin in summary.inputs
    ]
    if draft.own:
        document = draft.settings.document
        is_table = draft.kind.runs_code
        by_name = {output.name: (output, written) for output, written in outputs}
        for index, written in enumerate(_declared_outputs(draft)):
            name, line = namespace.complete(written), document.line("outputs", index)
            output = Output(name, is_table, Origin.DECLARED, document.file, line)
            by_name.setdefault(name, (output, written))
        outputs = [by_name[name] for name in sorted(by_name)]
        declared = list(_declared_inputs(draft))
        for name, node in draft.own.get("values", {}).items():
            if not any(request.names_node(node) for request in declared):
                place = Origin.DECLARED, document.file, document.line("values", name)
                declared.append(Request(node, node, *place, NEAREST, {"node": node}))
        replaced = {request.name for request in declared if request.entry.get("output")}
        requests = [r for r in requests if r.name not in replaced and r.name not in by_name]
        requests = sorted(requests + declared, key=lambda request: request.name)
    draft.outputs, draft.requests = outputs, requests
    draft.inputs_or_files = tuple(
        Request(name, written, Origin.PARSED, file, line)
        for name, written, line, _ in summary.inputs_or_files
    )
    draft.excluded = [table.name for table in summary.excluded_outputs] or ()


def _declared_outputs(draft: NodeDraft) -> list[str]:
    return [entry["output"] for entry in draft.own.get("outputs", ())]


def _declared_inputs(draft: NodeDraft) -> Iterator[Request]:
    document, namespace = draft.settings.document, draft.settings.parse_options.namespace
    for index, entry in enumerate(draft.own.get("inputs", ())):
        if written := entry.get("output"):
            name = namespace.complete(written)
        else:
            task = f".{entry['task']}" if entry.get("task") else ""
            name = written = entry.get("node") or entry["dag"] + task
        # A window of days adds to what `nearest` chooses.
        rule = NEAREST if entry.get("days") else Rule.from_json({"mode": Mode.NEAREST, **entry})
        line = document.line("inputs", index)
        yield Request(name, written, Origin.DECLARED, document.file, line, rule, entry)


def _sql_findings(draft: NodeDraft, summary: SqlSummary, parsed: bool) -> Iterator[Finding]:
    """Report the SQL's problems, except those that an unreadable setting may have caused."""
    file, is_unreadable = draft.files.file, draft.settings.is_unreadable
    if summary.unparsed and parsed and not is_unreadable("dialect", "encoding", "auto_parse"):
        if draft.settings.parse_options.dialect:
            yield Finding(Code.SQL_ERROR, file, *summary.unparsed)
        else:
            fix = "Add one such as `dialect: postgres`, here or in each workflow.yml."
            yield Finding(Code.CONFIG_ERROR, PROJECT_FILE, 1, f"SQL needs a `dialect`. {fix}")
    if summary.problems and not is_unreadable("encoding", "parameters", "parameter_style", "jinja"):
        for code, line, message in summary.problems:
            yield Finding(code, file, line, message)


def _possible_outputs(draft: NodeDraft, summary: SqlSummary) -> PossibleOutputs:
    settings = draft.settings
    possible_outputs = dict(settings.document.possible_outputs if draft.files.yaml else {})
    if not settings.is_unreadable(*NAMING_KEYS):
        return (
            {**possible_outputs, **summary.mentioned}
            if settings.values.get("auto_parse", True)
            else possible_outputs
        )
    names = [f"{draft.output_id}{OUT_SUFFIX}", *_declared_outputs(draft)]
    if draft.default and summary.outputs:
        possible_outputs[draft.default.name] = True
    elif draft.default:
        names.append(draft.own.get("default_output", draft.files.stem).lower())
    found = summary.in_any_project | in_any_project((name, True) for name in names)
    return possible_outputs | {
        name: likely or possible_outputs.get(name, False) for name, likely in found.items()
    }
