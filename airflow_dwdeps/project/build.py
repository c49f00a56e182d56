"""Load a whole project: read its files, link its nodes, and check their schedules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import filterfalse
from pathlib import Path

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.project import Code, Finding, Node, Project, Workflow, in_order
from airflow_dwdeps.model.whole_tables import dated_whole_tables
from airflow_dwdeps.project.analysis.handwritten_dags import HandwrittenDag
from airflow_dwdeps.project.answers import Answers
from airflow_dwdeps.project.cache.snapshots import Basis
from airflow_dwdeps.project.cache_store import Cache
from airflow_dwdeps.project.definitions.catalog import Catalog
from airflow_dwdeps.project.definitions.routines import with_bodies
from airflow_dwdeps.project.definitions.views import Views
from airflow_dwdeps.project.files.discovery import (
    PROJECT_FILE,
    FileRules,
    Layout,
    defines_node,
    discover,
    file_matcher,
    is_sql_like,
    matcher,
)
from airflow_dwdeps.project.files.documents import Level
from airflow_dwdeps.project.files.loading import load_document
from airflow_dwdeps.project.files.possible_outputs import (
    ANY_NAME,
    PossibleOutputs,
    in_any_project,
    in_yaml,
)
from airflow_dwdeps.project.files.settings import Settings, parameter_findings
from airflow_dwdeps.project.files.sources import Sources
from airflow_dwdeps.project.files.sql import SqlFile, load_sql
from airflow_dwdeps.project.instance_checks import check_instances
from airflow_dwdeps.project.linking.accepted import AcceptedErrors
from airflow_dwdeps.project.linking.dag_references import DagReferences
from airflow_dwdeps.project.linking.earlier_names import resolve_earlier_names
from airflow_dwdeps.project.linking.external_tables import ExternalTables
from airflow_dwdeps.project.linking.history import TableWriters
from airflow_dwdeps.project.linking.lineage_mismatches import lineage_mismatches
from airflow_dwdeps.project.linking.node_drafts import NodeDraft, fill, name_nodes
from airflow_dwdeps.project.linking.node_schedules import place_in_dags
from airflow_dwdeps.project.linking.open_inputs import follow_search_paths, resolve_open_inputs
from airflow_dwdeps.project.linking.producers import Producers
from airflow_dwdeps.project.linking.scripts import defer_to_declarations, fill_script_nodes
from airflow_dwdeps.project.linking.sync_tables import fill_sync_nodes, is_sync
from airflow_dwdeps.project.linking.templated_settings import template_findings
from airflow_dwdeps.project.linking.unused_files import unused_file_finding, unused_job_files
from airflow_dwdeps.project.linking.whole_tables import link_whole_tables
from airflow_dwdeps.project.linking.wiring import Wiring
from airflow_dwdeps.project.linking.workflow_drafts import WorkflowDraft, draft_workflows
from airflow_dwdeps.project.scripts.following import ProjectFiles
from airflow_dwdeps.project.slices.whole_project import Slices


def build(
    root: Path,
    sources: Sources,
    cache: Cache,
    jobs: int,
    handwritten: Mapping[str, HandwrittenDag] | None,
) -> tuple[Project, Basis]:
    """Return the project, and for the snapshots the files that each workflow depends on."""
    settings = Settings(load_document([PROJECT_FILE], Level.PROJECT, sources, cache))
    rules = FileRules.from_settings(settings.values)
    layout = discover(root, rules)
    project_files = ProjectFiles(root, sources)
    drafts, catalog = _read_nodes(layout, settings, project_files, cache, jobs)
    everyone = [draft for nodes in drafts.values() for draft in nodes]
    unused_files = unused_job_files(layout, everyone)
    never_run = dict.fromkeys(
        [*layout.strays, *filter(is_sql_like, unused_files)], settings.parse_options
    )
    strays, stray_findings = _strays(layout, load_sql(never_run, sources, cache, jobs), sources)
    _refuse_shared_ids(everyone)
    moved = resolve_earlier_names(everyone)
    is_external = matcher([entry["table"] for entry in settings.values.get("external", ())])
    with_open_inputs = follow_search_paths(everyone, is_external, catalog.views)
    Views(everyone, catalog).add_their_tables()
    with_open_inputs += resolve_open_inputs(everyone)
    with_open_inputs += defer_to_declarations(everyone, is_external)
    producers = Producers(everyone, settings.values, strays)
    producers.refuse_duplicates()
    history = TableWriters(everyone, settings)
    history.refuse_unconfirmed()
    history.put_rebuilds_first(producers)
    references = DagReferences(drafts, handwritten)
    accepted = AcceptedErrors(settings.values.get("accept", {}))
    answers = Answers(cache)
    slices = Slices(everyone, producers, answers, catalog.layout_of)
    wiring = Wiring(producers, references, ExternalTables(settings), accepted, answers, slices.of)
    wiring.open_nodes.update(with_open_inputs, history.replacing_nodes(), slices.open_nodes)
    wiring.open_nodes.update(moved)
    # What a sync job's tables are called depends on which other nodes use its connections.
    wiring.open_nodes.update(filter(is_sync, everyone))
    if rules.definitions:
        # A file that is added anywhere could define a name that any node uses.
        wiring.open_nodes.update(everyone)
    workflows = {
        draft.dag_id: _workflow(draft, {node.name: wiring.node(node) for node in nodes}, references)
        for draft, nodes in drafts.items()
    }
    workflows = link_whole_tables(workflows)
    # An edit to any file could give such a table another reader.
    writers = {n.id for w in workflows.values() for n in w.nodes.values() if dated_whole_tables(n)}
    wiring.open_nodes.update(draft for draft in everyone if draft.id in writers)
    findings = [*settings.document.findings, *references.sensor_findings()]
    findings += parameter_findings(dict.fromkeys(draft.settings for draft in everyone))
    findings += [*catalog.findings, *_unused_patterns(layout, rules, settings)]
    if not settings.is_unreadable("ignore", "definitions"):
        findings += stray_findings
    if not settings.is_broken:
        findings += [unused_file_finding(file, rules) for file in unused_files]
    workflows, sensor_cycles = check_instances(workflows, drafts, handwritten or {}, cache)
    nodes = {node.id: node for each in workflows.values() for node in each.nodes.values()}
    findings += sensor_cycles
    findings += [finding for each in workflows.values() for finding in each.findings]
    findings += [finding for node in nodes.values() for finding in node.findings]
    findings += catalog.unused_and_unreadable(f"{d.sql} {nodes[d.id].errors}" for d in everyone)
    project = Project.of(root, settings.parse_options.temp_prefixes, workflows.values(), findings)
    return project, _basis(layout, rules, drafts, wiring, project_files)


def _read_nodes(
    layout: Layout, project: Settings, project_files: ProjectFiles, cache: Cache, jobs: int
) -> tuple[dict[WorkflowDraft, list[NodeDraft]], Catalog]:
    drafts, sources = {}, project_files.sources
    for workflow in draft_workflows(
        layout.workflows,
        project,
        lambda files: load_document(files, Level.WORKFLOW, sources, cache),
    ):
        settings = {
            files.file: Settings(
                load_document(files.yaml, Level.NODE, sources, cache), workflow.settings
            )
            if files.yaml
            else workflow.settings
            for files in workflow.folder.nodes
        }
        drafts[workflow] = name_nodes(workflow, settings)
    inherited = {workflow.folder.path: workflow.settings for workflow in drafts}
    settings_by_definition = {}
    for files, folder in layout.definitions:
        above = inherited[folder.path] if folder else project
        own = files.yaml and Settings(load_document(files.yaml, Level.NODE, sources, cache), above)
        settings_by_definition[files.file] = own or above
    catalog = Catalog(settings_by_definition, sources, cache, jobs)
    drafts = place_in_dags(drafts)
    everyone = [draft for nodes in drafts.values() for draft in nodes]
    follow_calls = partial(with_bodies, catalog=catalog)
    scripts = fill_script_nodes(everyone, project_files, follow_calls, cache, jobs)
    options_by_file = {
        draft.files.sql: draft.settings.parse_options for draft in everyone if draft.files.sql
    }
    sql = load_sql(options_by_file, sources, cache, jobs)
    for draft in filterfalse(is_sync, everyone):
        if draft not in scripts:
            parsed = followed = sql.get(draft.files.file)
            if parsed and parsed.summary.calls:
                followed = follow_calls(parsed, draft.settings.parse_options)
                draft.depends_on_text = followed != parsed
            summary = fill(draft, followed)
            draft.findings += lineage_mismatches(draft, summary)
    fill_sync_nodes(everyone, sources, cache)
    for draft in everyone:
        draft.findings += template_findings(draft)
    return drafts, catalog


def _unused_patterns(layout: Layout, rules: FileRules, project: Settings) -> Iterator[Finding]:
    files = [files.file for files, _ in layout.definitions]
    for index, pattern in enumerate(rules.definitions):
        if pattern not in files and not any(map(file_matcher([pattern]), files)):
            message = (
                f"No SQL file fits {pattern!r} under `definitions`. A file under `ignore` is not "
                "read, nor one whose ending is unusual and not under `extensions`."
            )
            yield project.finding(message, "definitions", index, code=Code.UNUSED_DECLARATION)


def _strays(
    layout: Layout, sql: Mapping[str, SqlFile], sources: Sources
) -> tuple[dict[str, PossibleOutputs], list[Finding]]:
    """Report files outside every workflow, and unreadable folders.

    Also return what they, and the rest of the `sql` that never runs, might write.
    """
    possible_outputs = {file: each.summary.in_any_project for file, each in sql.items()}
    outside = list(layout.strays)
    for file in layout.loose_yaml:
        with suppress(DwdepsError):
            if defines_node(data := sources.read(file)):
                outside.append(file)
                possible_outputs[file] = in_yaml(data) | in_any_project(
                    [(Path(file).stem.lower(), True)]
                )
    message = (
        "This file belongs to no workflow, so it never runs. Put a workflow.yml in its folder or "
        "one above it, or list it under `ignore` in dwdeps.yml."
    )
    findings = [Finding(Code.CONFIG_ERROR, file, 1, message) for file in outside]
    for listing in layout.listings:
        if listing.problem:
            folder = listing.path.rstrip("/") or "."
            possible_outputs[folder] = {ANY_NAME: False}
            fix = "Check its permissions, or list it under `ignore` in dwdeps.yml."
            message = f"The folder cannot be read: {listing.problem}. {fix}"
            findings.append(Finding(Code.CONFIG_ERROR, folder, 1, message))
    return possible_outputs, findings


def _refuse_shared_ids(drafts: list[NodeDraft]) -> None:
    """With dots in names, `a.b` with a node `c` and `a` with a node `b.c` both give `a.b.c`."""
    first: dict[str, NodeDraft] = {}
    for draft in drafts:
        if (other := first.setdefault(draft.id, draft)) is not draft:
            message = f"The name {draft.id} is also that of {other.files.file}. Rename one."
            draft.findings.append(Finding(Code.CONFIG_ERROR, draft.files.file, 1, message))


def _workflow(draft: WorkflowDraft, nodes: dict[str, Node], references: DagReferences) -> Workflow:
    values = draft.settings.values
    return Workflow(
        name=draft.name,
        dag_id=draft.dag_id,
        description=values.get("description") or "",
        file=draft.folder.files[0],
        schedule=draft.schedule,
        timezone=draft.timezone,
        start_date=draft.start,
        end_date=draft.end,
        catchup=values.get("catchup"),
        dag_args=values.get("dag_args", {}),
        run_slots=1,
        late=(),
        assets=values.get("assets", False),
        nodes=nodes,
        findings=in_order(draft.findings),
        companion_ids=references.companions_of(draft.dag_id),
        has_environments=bool(values.get("environments")),
    )


def _basis(
    layout: Layout,
    rules: FileRules,
    drafts: Mapping[WorkflowDraft, list[NodeDraft]],
    wiring: Wiring,
    project_files: ProjectFiles,
) -> Basis:
    everyone = [draft for nodes in drafts.values() for draft in nodes]
    named = {d.files.file: [d.script, *d.script_files] for d in everyone if d.script}
    run_by_others = project_files.found.union(*named.values())
    return Basis(
        rules,
        layout.listings,
        {draft.dag_id: draft.folder for draft in drafts},
        {
            draft.dag_id: [
                (maker.workflow.folder, maker.files) for maker in wiring.upstreams[draft]
            ]
            for draft in drafts
        },
        {
            draft.dag_id: [node.name for node in nodes if node in wiring.open_nodes]
            for draft, nodes in drafts.items()
        },
        named,
        project_files.searched,
        {
            draft.files.file: (draft.settings.parse_options, draft.code)
            for draft in everyone
            if _allows_minor_edits(draft) and draft.files.file not in run_by_others
        },
    )


def _allows_minor_edits(draft: NodeDraft) -> bool:
    """Declared writes and days have lines of the YAML file, which must not move with the SQL's."""
    declares = "outputs" in draft.own or any(each.entry.get("days") for each in draft.requests)
    return bool(draft.text and draft.files.sql) and not (draft.depends_on_text or declares)
