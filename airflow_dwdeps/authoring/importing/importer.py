"""The steps of an import: read, plan, prove that the project has the planned edges, and save."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from airflow_dwdeps.authoring.checking.graph_diff import scratch_root
from airflow_dwdeps.authoring.importing.export import Export
from airflow_dwdeps.authoring.importing.parity import edge_differences
from airflow_dwdeps.authoring.importing.planning.check_nodes import plan_checks
from airflow_dwdeps.authoring.importing.planning.choices import keep_choices
from airflow_dwdeps.authoring.importing.planning.control_nodes import make_control_nodes_plain
from airflow_dwdeps.authoring.importing.planning.export_edges import plan_edges
from airflow_dwdeps.authoring.importing.planning.instance_differences import (
    note_instance_differences,
)
from airflow_dwdeps.authoring.importing.planning.naming import assign_names
from airflow_dwdeps.authoring.importing.planning.node_code import (
    make_placeholder,
    plan_code,
    stop_parsing,
    take_sync_tables,
)
from airflow_dwdeps.authoring.importing.planning.node_settings import (
    assign_projects,
    plan_settings,
    set_run_mode,
)
from airflow_dwdeps.authoring.importing.planning.outside import chosen_nodes, leave_behind
from airflow_dwdeps.authoring.importing.planning.passed_values import missing_values, plan_values
from airflow_dwdeps.authoring.importing.planning.plan import PlannedProject
from airflow_dwdeps.authoring.importing.planning.races import plan_races, undo_added_edges
from airflow_dwdeps.authoring.importing.planning.schedules import (
    choose_first_days,
    note_late_starts,
    plan_schedules,
)
from airflow_dwdeps.authoring.importing.planning.wiring import plan_inputs, plan_outputs
from airflow_dwdeps.authoring.importing.reading.formats import read_export
from airflow_dwdeps.authoring.importing.report import Report, make_report
from airflow_dwdeps.authoring.importing.secrets import without_values
from airflow_dwdeps.authoring.importing.writing.project_files import (
    files_without_inputs,
    project_files,
)
from airflow_dwdeps.authoring.importing.writing.record import (
    RECORD_FILE,
    ImportRecord,
    read_record,
)
from airflow_dwdeps.authoring.importing.writing.saving import (
    plan_update,
    save,
    write_files,
)
from airflow_dwdeps.authoring.importing.writing.shared_settings import (
    SharedSettings,
    share_settings,
)
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.project import Code, Project
from airflow_dwdeps.progress import step
from airflow_dwdeps.project.files.discovery import PROJECT_FILE
from airflow_dwdeps.project.files.path_patterns import exactly
from airflow_dwdeps.project.loader import load_project

_NEW_FOLDER = "Import into a new folder. Nothing was written."
_EDGE_ERRORS = {Code.CYCLE, Code.NEVER_MATCHES}
_NOT_FROM_PARSING = {Code.CYCLE, Code.TEMPLATE_IN_TEXT, Code.ASYNCHRONOUS_STATEMENT}


@dataclass(frozen=True, slots=True)
class ImportOptions:
    """What the user has asked for. Where that is nothing, the last import's options apply."""

    only: Sequence[str] = ()
    # `run`, `placeholder` or `external`.
    syncs: str | None = None
    exact_edges: bool | None = None
    timezone: str | None = None
    first_day: date | None = None
    dry_run: bool = False


@step("importing")
def import_dataworks(source: Path, root: Path, options: ImportOptions) -> Report:
    with scratch_root(root.resolve()) as folder:
        return _import(source, root, options, _ScratchFolder(folder))


def _import(source: Path, root: Path, options: ImportOptions, scratch: _ScratchFolder) -> Report:
    last = _last_import(root)
    record = _with_options(last, options)
    plan, shared = _plan_chosen_nodes(source, root, record, options, scratch)
    earlier = record.first_days
    first_day, first_days = choose_first_days(plan, earlier, options.first_day)
    if first_day != plan.first_day or any(
        workflow.first_day != first_days[workflow.day_key] for workflow in plan.workflows
    ):
        # Which nodes have started or ended depends on those days, so plan again with them.
        record = _with_options(last, options)
        record.first_day, record.first_days = first_day, first_days
        plan, shared = _plan_chosen_nodes(source, root, record, options, scratch)
    record.first_day, record.first_days = first_day, first_days
    note_late_starts(plan, earlier)
    files, project = _wire_and_prove(plan, shared, scratch)
    # An earlier release may have written a secret that is found now.
    record.project_file = without_values(record.project_file, plan.secrets)
    update = plan_update(root, files, record)
    if update.conflicts and last is None:
        path = str(root / update.conflicts[0])
        raise DwdepsError("The import would overwrite this file", _NEW_FOLDER, file=path)
    if not options.dry_run:
        save(root, update)
        if last is not None:
            project = load_project(root, jobs=0)
    return make_report(plan, project, None if last is None else update.changes)


def _last_import(root: Path) -> ImportRecord | None:
    if root.exists() and not root.is_dir():
        raise DwdepsError(f"{root} is not a folder", _NEW_FOLDER)
    last = read_record(root)
    if last is None and (root / PROJECT_FILE).exists():
        raise DwdepsError(
            f"{root} is a project that has no {RECORD_FILE} of an import", _NEW_FOLDER
        )
    if outer := [each for each in root.resolve().parents if (each / PROJECT_FILE).exists()]:
        raise DwdepsError(f"{outer[0]} is a project already, and projects do not nest", _NEW_FOLDER)
    return last


def _with_options(last: ImportRecord | None, options: ImportOptions) -> ImportRecord:
    record = last.model_copy() if last else ImportRecord()
    record.timezone = options.timezone or record.timezone
    record.first_day = record.first_day or options.first_day
    if options.syncs is not None:
        record.syncs_stay = options.syncs == "external"
        record.syncs_held = options.syncs == "placeholder"
    if options.exact_edges is not None:
        record.exact_edges = options.exact_edges
    # `--only` adds to the workflows that are there, and never takes one away.
    is_partial = options.only and (last is None or last.only)
    record.only = list(dict.fromkeys([*record.only, *options.only])) if is_partial else []
    return record


def _plan_chosen_nodes(
    source: Path, root: Path, record: ImportRecord, options: ImportOptions, scratch: _ScratchFolder
) -> tuple[PlannedProject, SharedSettings]:
    plan = _plan_whole_export(read_export(source), record, root)
    # This too is decided on the whole export, so that it stays the same as workflows are added.
    shared = share_settings(plan, record.shared_settings)
    record.remember_shared(shared)
    chosen = chosen_nodes(plan, record.only, must_exist=options.only)
    plan_outputs(plan)
    parsed_only = scratch.load(files_without_inputs(plan, shared))
    take_sync_tables(plan, parsed_only)
    plan_races(plan, parsed_only, exact_edges=record.exact_edges)
    keep_choices(plan)
    leave_behind(plan, chosen, syncs_stay=record.syncs_stay)
    for node, obstacle in [*missing_values(plan), *plan_checks(plan)]:
        make_placeholder(node, obstacle)
    for node in plan.nodes.values():
        set_run_mode(node)
    if not plan.nodes:
        raise DwdepsError("No node is left to import", "Leave out `--sync external`.")
    return plan, shared


def _plan_whole_export(export: Export, record: ImportRecord, root: Path) -> PlannedProject:
    """Plan all but the inputs, also for the nodes that will stay on DataWorks."""
    make_control_nodes_plain(export)
    plan = plan_schedules(export, record.timezone, record.first_day, record.first_days)
    plan.notes += export.notes
    assign_projects(plan, export)
    names = assign_names(plan, record.names)
    if record.names and set(names.values()).isdisjoint(record.names.values()):
        raise DwdepsError(f"The export has nothing in common with what {root} holds", _NEW_FOLDER)
    record.names = names
    plan_values(plan)
    plan_code(plan, run_syncs=not record.syncs_held)
    plan_settings(plan)
    plan_edges(plan)
    return plan


def _wire_and_prove(
    plan: PlannedProject, shared: SharedSettings, scratch: _ScratchFolder
) -> tuple[dict[str, bytes], Project]:
    """Return files whose edges, as the loader reads them, are exactly the planned ones."""
    plan_outputs(plan)
    parsed_only, external = scratch.load(files_without_inputs(plan, shared)), plan.external
    while True:
        plan.external = dict(external)
        plan_inputs(plan, parsed_only)
        files = project_files(plan, shared)
        project = scratch.load(files)
        # Each of these changes the plan for good, so the loop ends.
        if not (
            _allow_rebuilds(plan, project)
            or _undo_edges_that_give_errors(plan, project)
            or _stop_parsing_where_it_disagrees(plan, project)
        ):
            break
        plan_outputs(plan)
    if differences := edge_differences(plan, project):
        first = differences[0]
        reader = project.nodes.get(first.node or "")
        errors = reader.errors if reader else ()
        raise DwdepsError(
            f"The project would not have the export's edges. {first.node}: {first.message}",
            f"{errors[0].message if errors else ''} Nothing was written.".strip(),
        )
    note_instance_differences(plan)
    return files, project


def _allow_rebuilds(plan: PlannedProject, project: Project) -> bool:
    """Someone has scheduled these files on DataWorks, and so has said that they are jobs."""
    held = {exactly(f.file) for f in project.findings if f.code is Code.MAY_DESTROY_HISTORY}
    new = held.difference(plan.rebuilds)
    plan.rebuilds = sorted([*plan.rebuilds, *new])
    return bool(new)


def _undo_edges_that_give_errors(plan: PlannedProject, project: Project) -> bool:
    """Only the loader finds a loop that runs through other cycles, as of hourly and daily nodes."""
    is_changed = False
    for node in plan.nodes.values():
        error = next((e for e in project.nodes[node.id].errors if e.code in _EDGE_ERRORS), None)
        if error and any(each.is_added for each in node.upstreams):
            undo_added_edges(plan, node, f"Waiting would be an error: {error.message}")
            is_changed = True
    return is_changed


def _stop_parsing_where_it_disagrees(plan: PlannedProject, project: Project) -> bool:
    """Some inputs cannot be excluded, such as one that `--@extra_input=` adds."""
    ids = {note.node for note in edge_differences(plan, project)}
    for node in plan.nodes.values():
        codes = {error.code for error in project.nodes[node.id].errors}
        if node.lineage.unseen:
            codes.discard(Code.LINEAGE_MISMATCH)
        if codes - _NOT_FROM_PARSING:
            ids.add(node.id)
    nodes = [node for node in plan.nodes.values() if node.id in ids and node.is_parsed]
    for node in nodes:
        stop_parsing(node, "Its SQL names an input that `exclude_inputs` cannot take away")
    return bool(nodes)


class _ScratchFolder:
    """A folder in which to load one version of the project after another."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._files: Mapping[str, bytes] = {}
        self._project: Project | None = None

    def load(self, files: Mapping[str, bytes]) -> Project:
        if self._project and files == self._files:
            return self._project
        for path in self._files.keys() - files.keys():
            (self._root / path).unlink()
        write_files(
            self._root, {p: data for p, data in files.items() if self._files.get(p) != data}
        )
        self._files = files
        self._project = load_project(self._root, jobs=0)
        return self._project
