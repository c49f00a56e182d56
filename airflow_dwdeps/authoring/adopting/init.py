"""Turning a folder of SQL into a project, by adding files and changing none."""

from __future__ import annotations

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from posixpath import splitext

from airflow_dwdeps.authoring.adopting import detect, naming, script_jobs
from airflow_dwdeps.authoring.adopting.adoption import Adoption, Choices, few_files
from airflow_dwdeps.authoring.adopting.listed_tables import add_shared_by_routines, add_unproduced
from airflow_dwdeps.authoring.adopting.project_file import project_file
from airflow_dwdeps.authoring.adopting.script_jobs import ScriptJob
from airflow_dwdeps.authoring.adopting.setup_files import RUNS_OTHER_FILES, find_setup_files
from airflow_dwdeps.authoring.adopting.sql_files import Source, SqlFileReader
from airflow_dwdeps.authoring.editing.yaml_text import scalar
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.lineage.model import Lineage
from airflow_dwdeps.lineage.names import Namespace
from airflow_dwdeps.model.project import Code, Project
from airflow_dwdeps.progress import step
from airflow_dwdeps.project.files.discovery import (
    PROJECT_FILE,
    SQL_ENDINGS,
    YAML_ENDINGS,
    FileRules,
    Layout,
    discover,
    id_problem,
)
from airflow_dwdeps.project.files.loading import read_file_rules
from airflow_dwdeps.project.files.path_patterns import exactly
from airflow_dwdeps.project.linking.workflow_drafts import stand_in
from airflow_dwdeps.project.loader import load_project

_PARAMETER = re.compile(r"\$\{(?:\w+:|workflow\.)?([\w.]+)\}")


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
    no_nodes = {*drivers, *setup}
    for file in sorted(jobs.keys() & no_nodes):
        # One that also does other work, such as a download, is left to the person.
        if not jobs[file].does_more:
            done.ignored[exactly(file)] = setup.get(file, RUNS_OTHER_FILES)
    idle = {file for file, job in jobs.items() if _uses_no_table(job, lineages[file], reader)}
    chosen = script_jobs.outermost({f: j for f, j in jobs.items() if f not in no_nodes})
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
                done.ignored[exactly(file)] = f"is run by {few_files([run_by[file]])}"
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
            done.shared[glob.escape(table)] = f"written by {few_files(writing)}"
    _create(root, PROJECT_FILE, project_file(reader, choices, done), done)
    # Only a load knows which tables have no producer, since a node's name or YAML file may be one.
    project = load_project(root, jobs=0)
    add_shared_by_routines(project, done)
    add_unproduced(project, lineages, scripts_by_table, done)
    done.unassigned = _unassigned(project)
    done.naming_fix = naming.naming_fix(done.namesakes, reader.namespace, lineages.values())
    (root / PROJECT_FILE).write_text(project_file(reader, choices, done), "utf-8")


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


def _unassigned(project: Project) -> list[str]:
    messages = (f.message for f in project.findings if f.code is Code.UNKNOWN_PARAMETER)
    return sorted({found[1] for text in messages if (found := _PARAMETER.search(text))})
