"""Turning a folder of SQL into a project, by adding files and changing none."""

from __future__ import annotations

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path, PurePosixPath
from posixpath import splitext

from airflow_dwdeps.authoring.adopting import detect, naming, script_jobs
from airflow_dwdeps.authoring.adopting.script_jobs import ScriptJob
from airflow_dwdeps.authoring.adopting.setup_files import RUNS_OTHER_FILES, find_setup_files
from airflow_dwdeps.authoring.adopting.sql_files import Source, SqlFileReader
from airflow_dwdeps.authoring.editing.entries import spelling
from airflow_dwdeps.authoring.editing.yaml_text import scalar
from airflow_dwdeps.errors import DwdepsError, first_few
from airflow_dwdeps.lineage.model import Effect, Lineage, Origin, TableRef
from airflow_dwdeps.lineage.names import Namespace, split_name
from airflow_dwdeps.model.project import Code, Node, Project
from airflow_dwdeps.progress import step
from airflow_dwdeps.project.edges import node_graph
from airflow_dwdeps.project.files.discovery import (
    PROJECT_FILE,
    SQL_ENDINGS,
    YAML_ENDINGS,
    FileRules,
    Layout,
    discover,
    id_problem,
)
from airflow_dwdeps.project.files.field_types import VERSION
from airflow_dwdeps.project.files.loading import read_file_rules
from airflow_dwdeps.project.files.path_patterns import exactly
from airflow_dwdeps.project.linking.workflow_drafts import stand_in
from airflow_dwdeps.project.loader import load_project
from airflow_dwdeps.schedule.zones import zone

_PARAMETER = re.compile(r"\$\{(?:\w+:|workflow\.)?([\w.]+)\}")


@dataclass(frozen=True, slots=True)
class Choices:
    """The options of `dwdeps init`. If `reader` lacks a dialect or project, it is guessed."""

    reader: SqlFileReader
    conn_id: str
    schedule: str
    timezone: str
    one_workflow: bool


@dataclass(slots=True)
class Adoption:
    """What `init` wrote, and what needs a review. The mappings give each entry's comment."""

    created: list[str] = field(default_factory=list)
    guessed_dialect: str | None = None
    guessed_project: str | None = None
    aliases: dict[str, str] = field(default_factory=dict)
    extensions: list[str] = field(default_factory=list)
    external: dict[str, str] = field(default_factory=dict)
    # Tables that no node is known to write, but that a script or a file with an error might, or
    # that a node may write under another spelling. Their readers stay in error. The keys are
    # their entries, as YAML.
    maybe_external: dict[str, str] = field(default_factory=dict)
    shared: dict[str, str] = field(default_factory=dict)
    definitions: dict[str, str] = field(default_factory=dict)
    ignored: dict[str, str] = field(default_factory=dict)
    # The YAML files of the scripts that do not show in which form they take their date.
    guessed_dates: list[str] = field(default_factory=list)
    unassigned: list[str] = field(default_factory=list)
    # For each external table, a table of the project with the same last part of its name.
    namesakes: dict[str, str] = field(default_factory=dict)
    naming_fix: str | None = None


@step("making a project")
def adopt(root: Path, choices: Choices) -> tuple[Adoption, Project]:
    root, done = root.resolve(), Adoption()
    if (root / PROJECT_FILE).exists():
        # A file outside every workflow has a finding if it is a node and is not ignored.
        reported = {finding.file for finding in load_project(root, jobs=0).findings}
        layout = discover(root, read_file_rules(root))
        strays = [file for file in layout.strays + layout.loose_yaml if file in reported]
        _add_workflows(root, layout, strays, [], choices, done)
    else:
        _start_project(root, choices, done)
    return done, load_project(root, jobs=0)


def _start_project(root: Path, choices: Choices, done: Adoption) -> None:
    files, jobs, others = _jobs_in(root, choices.reader.encoding)
    reader, sources, lineages = _read_with_guesses(root, files, jobs, choices.reader, done)
    drivers = {file for file, job in jobs.items() if script_jobs.is_driver(job, jobs, lineages)}
    setup = find_setup_files(sources, reader, lineages)
    for file in sorted(jobs.keys() & {*drivers, *setup}):
        # One that also does other work, such as a download, is left to the person.
        if not jobs[file].does_more:
            done.ignored[exactly(file)] = setup.get(file, RUNS_OTHER_FILES)
    idle = {file for file, job in jobs.items() if _uses_no_table(job, lineages[file], reader)}
    chosen = script_jobs.outermost({f: j for f, j in jobs.items() if f not in {*drivers, *setup}})
    chosen = {file: job for file, job in chosen.items() if file not in idle}
    run_by = {used: file for file, job in chosen.items() for used in job.trace.files}
    endings = {PurePosixPath(file).suffix.lower() for file in files if file not in run_by}
    done.extensions = [each for each in SQL_ENDINGS if each in endings or each == ".sql"]
    names = _add_script_nodes(root, chosen, others, done)
    # A SQL file beside the YAML file of the script that runs it is no node anyway.
    paired = {name.removesuffix(".yml") for name in names.values()}
    for file in files:
        if file in run_by:
            if file.lower().endswith(tuple(done.extensions)) and splitext(file)[0] not in paired:
                done.ignored[exactly(file)] = f"is run by {_few([run_by[file]])}"
        elif reason := setup.get(file):
            (done.ignored if reason == RUNS_OTHER_FILES else done.definitions)[exactly(file)] = (
                reason
            )
    lineages = {
        names.get(file, file): lineage
        for file, lineage in lineages.items()
        if file in chosen or not (file in setup or file in run_by or file in jobs)
    }
    layout = discover(root, FileRules(extensions=done.extensions))
    yaml_nodes = [file for file in layout.loose_yaml if detect.is_node_file(root / file)]
    scripts = [each.path + name for each in layout.listings for name in each.job_files]
    scripts = [f for f in scripts if not (f in chosen or f in run_by or exactly(f) in done.ignored)]
    tables = {table.name for each in lineages.values() for table in (*each.inputs, *each.outputs)}
    scripts_by_table = detect.tables_in_scripts(root, scripts, tables)
    # In a workflow, a script that uses tables gets the warning `not-a-node`.
    unrun = {file for names in scripts_by_table.values() for file in names} | (
        jobs.keys() & scripts
    )
    unrun -= {file for workflow in layout.workflows for file in workflow.job_files}
    strays = [file for file in layout.strays if file in lineages or splitext(file)[0] in paired]
    _add_workflows(root, layout, [*strays, *yaml_nodes], sorted(unrun), choices, done)
    layout = discover(root, FileRules(list(done.ignored), done.extensions, list(done.definitions)))
    for workflow in layout.workflows:
        for node in workflow.nodes:
            if not node.sql and not detect.is_node_file(root / node.file):
                done.ignored[exactly(node.file)] = "no node"
    for table, writing in detect.writers(lineages).items():
        if len(writing) > 1:
            done.shared[glob.escape(table)] = f"written by {_few(writing)}"
    _create(root, PROJECT_FILE, _project_file(reader, choices, done), done)
    # Only a load knows which tables have no producer, since a node's name or YAML file may be one.
    project = load_project(root, jobs=0)
    _add_shared_by_routines(project, done)
    _add_unproduced(project, lineages, scripts_by_table, done)
    done.unassigned = _unassigned(project)
    done.naming_fix = naming.naming_fix(done.namesakes, reader.namespace, lineages.values())
    (root / PROJECT_FILE).write_text(_project_file(reader, choices, done), "utf-8")


def _uses_no_table(job: ScriptJob, lineage: Lineage, reader: SqlFileReader) -> bool:
    """Tell a script that only sends the like of `SHOW TABLES`."""
    is_all_read = not (
        lineage.error or lineage.unseen or job.trace.gaps or job.trace.folders_filled
    )
    has_tables = lineage.inputs or lineage.outputs or lineage.calls
    return is_all_read and not has_tables and job.sql(reader.dialect) == job.sql()


def _add_script_nodes(
    root: Path, jobs: Mapping[str, ScriptJob], others: Sequence[str], done: Adoption
) -> dict[str, str]:
    """Write the YAML file of each script, and return their names."""
    names = script_jobs.settings_files(jobs, others)
    fetchers = script_jobs.fetchers(jobs, names)
    for file, job in jobs.items():
        _create(root, names[file], script_jobs.settings_text(job, fetchers.get(file, ())), done)
        if any(parameter.is_guess for parameter in job.parameters.values()):
            done.guessed_dates.append(names[file])
    return names


def _read_with_guesses(
    root: Path,
    files: Sequence[str],
    jobs: Mapping[str, ScriptJob],
    reader: SqlFileReader,
    done: Adoption,
) -> tuple[SqlFileReader, dict[str, Source], dict[str, Lineage]]:
    """Fill in the dialect, project and aliases that the user left open, and read the files."""
    sources: dict[str, Source] = {file: root / file for file in files}
    if not reader.dialect:
        sent = {file for job in jobs.values() for file in job.trace.files}
        sample: list[Source] = [root / file for file in files if file not in sent]
        spoken = script_jobs.main_dialects(jobs.values())
        is_mostly_scripts = len(sample) <= len(jobs) + len(sent)
        sample += filter(None, (job.sql(*spoken[:1]) for job in jobs.values()))
        done.guessed_dialect = detect.guess_dialect(
            reader, sample, spoken if is_mostly_scripts else ()
        )
        reader = replace(reader, dialect=done.guessed_dialect)
    sources |= {file: job.sql(reader.dialect) for file, job in jobs.items()}
    paths = list(sources.values())
    namespace, folder_name = reader.namespace, re.sub(r"\W+", "_", root.name.lower())
    if reader.dialect == "odps":
        # There the first part of a name is always a project, and a node runs in exactly one.
        as_written = replace(reader, namespace=Namespace(folder_name)).read_all(paths)
        if not namespace.project:
            done.guessed_project = naming.guess_maxcompute_project(as_written)
            namespace = replace(namespace, project=done.guessed_project)
        done.aliases = naming.guess_maxcompute_aliases(
            as_written, (namespace.project or folder_name).lower()
        )
    namespace = replace(
        namespace, project=namespace.project or folder_name, aliases=tuple(done.aliases.items())
    )
    reader = replace(reader, namespace=namespace)
    return reader, sources, dict(zip(sources, reader.read_all(paths), strict=True))


def _jobs_in(root: Path, encoding: str) -> tuple[list[str], dict[str, ScriptJob], list[str]]:
    """Return the SQL files, the scripts that use tables, and all SQL and YAML files."""
    layout = discover(root, FileRules(extensions=SQL_ENDINGS))
    near = [folder for folder in root.parents if (folder / PROJECT_FILE).exists()]
    near += [root / each.path for each in layout.listings if PROJECT_FILE in each.files]
    if near:
        raise DwdepsError(
            f"{near[0]} is a project already, and projects do not nest",
            "Run `dwdeps init` on that folder to add workflows to it.",
        )
    owned = [node.sql for workflow in layout.workflows for node in workflow.nodes if node.sql]
    listed = [each.path + name for each in layout.listings for name in each.files]
    scripts = {each.path + name for each in layout.listings for name in each.job_files}
    nodes = detect.scripts_of(root, (file for file in listed if file.endswith(YAML_ENDINGS)))
    jobs = script_jobs.find_jobs(root, sorted(scripts - nodes), encoding)
    if not (owned or layout.strays or jobs or nodes):
        raise DwdepsError(
            f"{root} holds no .sql files, and no shell or Python scripts that send SQL",
            f"Name the folder of your SQL. Its files may end in {', '.join(SQL_ENDINGS)}.",
        )
    return sorted(owned + layout.strays), jobs, listed


def _add_workflows(
    root: Path,
    layout: Layout,
    nodes: Sequence[str],
    scripts: Sequence[str],
    choices: Choices,
    done: Adoption,
) -> None:
    """Give workflows to these node files and scripts, which have none yet."""
    folders = [""] if choices.one_workflow and nodes else detect.workflow_folders(nodes)
    # The root becomes a workflow for the sake of its nodes, but not of its scripts.
    uncovered = [file for file in scripts if not file.startswith(tuple(folders))]
    for script in uncovered:
        if (folder := script[: script.rfind("/") + 1]) and not folder.startswith(tuple(folders)):
            folders.append(folder)
    existing = [each.name for each in layout.workflows]
    taken = {*existing, *((root / folder).name for folder in folders)}
    reserved = [*existing, root.name] if "" in folders else [*existing]
    renamed = detect.workflow_names(folders, reserved)
    for folder in folders:
        name = (root / folder).name
        text = f'schedule: "{choices.schedule}"\n'
        if folder in renamed:
            text += f"name: {scalar(renamed[folder])}\n"
        # The name of the root's folder may differ from one checkout to the next.
        elif not folder or id_problem(name):
            text += f"dag_id: {scalar(stand_in(name, taken) if id_problem(name) else name)}\n"
        _create(root, f"{folder}workflow.yml", text, done)


def _create(root: Path, file: str, text: str, done: Adoption) -> None:
    with (root / file).open("x", encoding="utf-8") as stream:
        stream.write(text)
    done.created.append(file)


def _add_shared_by_routines(project: Project, done: Adoption) -> None:
    """Only a load sees that several files write one table, such as a log, through procedures."""
    writers: dict[str, list[str]] = {}
    for node in project.nodes.values():
        for output in node.outputs:
            if output.origin is Origin.PARSED:
                writers.setdefault(output.name, []).append(node.file)
    for table, files in sorted(writers.items()):
        if len(files) > 1:
            done.shared.setdefault(glob.escape(table), f"written by {_few(files)}")


def _add_unproduced(
    project: Project,
    lineages: Mapping[str, Lineage],
    scripts_by_table: Mapping[str, list[str]],
    done: Adoption,
) -> None:
    """List the tables that nodes read and that no node produces."""
    readers: dict[str, list[Node]] = {}
    spellings: dict[str, set[str]] = {}
    by_table: dict[str, dict[str, list[Node]]] = {}
    graph = node_graph(project)
    all_tables = (table for each in lineages.values() for table in (*each.inputs, *each.outputs))
    shortened = {table.name for table in all_tables if "." not in table.written}
    doubted = set()
    held = {node.id: node for node in project.nodes.values() if _may_destroy_history(node)}
    for node in project.nodes.values():
        tables = {
            table.name: table
            for table in lineages.get(node.file, Lineage()).inputs
            # An annotation such as `shop.1042_out` names a node, and needs that id pinned.
            if table.origin is Origin.PARSED or not re.fullmatch(r".*\.\d+_out", table.name)
        }
        tables |= {e.name: TableRef(e.name, e.name, e.line, e.origin) for e in node.inputs if e.via}
        if node.script:
            parsed = (e for e in node.inputs if e.origin is Origin.PARSED)
            tables = {e.name: TableRef(e.name, e.name, e.line, e.origin) for e in parsed} | tables
        for each in node.inputs:
            # Once a setup file is ignored, the tables that it only creates come from outside.
            makers = [
                project.nodes.get(need.upstream)
                for need in each.needs
                if need.upstream not in held
                or _loads(lineages[held[need.upstream].file], each.name)
            ]
            if each.name in tables and not each.external and not _is_output(each.name, makers):
                doubted |= {each.name} if makers else set()
                readers.setdefault(each.name, []).append(node)
                spellings.setdefault(each.name, set()).add(spelling(node, tables[each.name]))
        for output in node.outputs:
            namesakes = by_table.setdefault(split_name(output.name)[-1], {})
            namesakes.setdefault(output.name, []).append(node)
    for name, nodes in sorted(readers.items()):
        remark = f"read by {_few([node.file for node in nodes])}"
        if scripts := scripts_by_table.get(name):
            remark += f"; is it loaded by {_few(scripts)}?"
            doubted.add(name)
        namesakes = by_table.get(split_name(name)[-1], {})
        later = graph.downstream([node.id for node in nodes]) if namesakes else {}
        for other, writers in namesakes.items():
            # If `orders` is made from `raw.orders`, these are clearly two tables.
            if other != name and not any(writer.id in later for writer in writers):
                done.namesakes[name] = other
                remark += f"; is it the table of {_few([writer.file for writer in writers])}?"
                # `crm.orders` and `erp.orders` say that they differ, but a bare `orders` does not.
                if name in shortened or other in shortened:
                    doubted.add(name)
                break
        # If all files spell it alike, keep that spelling, which survives a change of `project`.
        pattern = min(spellings[name]) if len(spellings[name]) == 1 else name
        entry = glob.escape(pattern)
        if name not in doubted:
            done.external.setdefault(entry, remark)
        elif name in done.namesakes:
            # Whoever uncomments this has said that they are two tables.
            done.maybe_external.setdefault(f"{{table: {scalar(entry)}, separate: true}}", remark)
        else:
            done.maybe_external.setdefault(scalar(entry), remark)


def _may_destroy_history(node: Node) -> bool:
    return any(error.code is Code.MAY_DESTROY_HISTORY for error in node.errors)


def _loads(lineage: Lineage, table: str) -> bool:
    """Tell whether a file fills the table from others, and not only with rows of its own text."""
    effects = {change.effect for change in lineage.changes if change.name == table}
    return bool(lineage.inputs and effects - {Effect.EMPTIES})


def _is_output(name: str, makers: Sequence[Node | None]) -> bool:
    """Tell whether a maker really has this output. None stands for a hand-written DAG.

    A file with an error counts as the maker of any table that it mentions, and has no such output.
    """
    return any(not maker or any(each.name == name for each in maker.outputs) for maker in makers)


def _unassigned(project: Project) -> list[str]:
    messages = (f.message for f in project.findings if f.code is Code.UNKNOWN_PARAMETER)
    return sorted({found[1] for text in messages if (found := _PARAMETER.search(text))})


def _few(files: Sequence[str]) -> str:
    names = [PurePosixPath(file).name for file in files]
    shown = names if len(set(names)) == len(names) else files
    return _printable(first_few(shown, 2))


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in text)


def _project_file(reader: SqlFileReader, choices: Choices, done: Adoption) -> str:
    settings = {
        "project": reader.namespace.project,
        "database": reader.namespace.database,
        "schema": reader.namespace.schema,
        "dialect": reader.dialect,
        "encoding": None if reader.encoding == "utf-8" else reader.encoding,
        "conn_id": choices.conn_id,
        "timezone": choices.timezone,
    }
    lines = [
        f"version: {VERSION}",
        *(f"{key}: {scalar(value)}" for key, value in settings.items() if value),
        f"start_date: {datetime.now(zone(choices.timezone)).date()}",
        "catchup: false",
    ]
    if len(done.extensions) > 1:
        lines.append(f"extensions: [{', '.join(done.extensions)}]")
    if done.aliases:
        lines += [
            "",
            "# Review: each of these is taken for another name of the same project.",
            "aliases:",
        ]
        lines += [f"  {scalar(alias)}: {scalar(name)}" for alias, name in done.aliases.items()]
    if reader.temp_prefixes:
        lines.append(f"temp_prefixes: [{', '.join(map(scalar, reader.temp_prefixes))}]")
    if done.unassigned:
        lines += [
            "",
            "# Give each a value, such as $[yyyy-mm-dd-1] for yesterday.",
            "# parameters:",
        ]
        lines += [f"#   {scalar(name)}:" for name in done.unassigned]
    sections = (
        (
            "external",
            done.external,
            "Review: no file writes these tables, so nothing waits for them.",
        ),
        (
            "shared_outputs",
            done.shared,
            "Review: the files that write one of these run in any order until they are linked.",
        ),
        (
            "definitions",
            done.definitions,
            "Review: these files never run, but are read for their views, routines and keys.",
        ),
        ("ignore", done.ignored, "Review: these files never run."),
    )
    for key, items, note in sections:
        entries = [f"  - {scalar(name)}  # {remark}" for name, remark in items.items()]
        if key == "external" and done.maybe_external:
            entries.append(
                "  # A file of this folder may write these. Uncomment those from outside."
            )
            entries += [f"  # - {entry}  # {why}" for entry, why in done.maybe_external.items()]
        if entries:
            lines += ["", f"# {note}", f"{key}:", *entries]
    return "\n".join(lines) + "\n"
