"""Which of a folder's shell and Python files become nodes, and the YAML file of each."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from airflow_dwdeps.authoring.adopting.script_arguments import Parameter, expected_parameters
from airflow_dwdeps.authoring.editing.yaml_text import scalar
from airflow_dwdeps.engines.operators import SCRIPT_OPERATORS
from airflow_dwdeps.lineage.model import Lineage
from airflow_dwdeps.project.files.discovery import id_problem, is_sql_like
from airflow_dwdeps.project.files.parallel import map_in_processes
from airflow_dwdeps.project.files.sources import Sources
from airflow_dwdeps.project.linking.workflow_drafts import stand_in
from airflow_dwdeps.project.scripts.following import ProjectFiles, follow
from airflow_dwdeps.project.scripts.marks import CLOCK, UNKNOWN
from airflow_dwdeps.project.scripts.trace import FindFile, Trace
from airflow_dwdeps.schedule.parameters import Parameters

# With fewer, the files are taken for the steps of one job.
_MANY_FILES = 3


class ScriptJob(NamedTuple):
    file: str
    parameters: Mapping[str, Parameter]
    trace: Trace

    @property
    def stands_alone(self) -> bool:
        """Tell whether it needs no argument that only its caller knows."""
        values = Parameters(values=tuple((k, p.value) for k, p in self.parameters.items()))
        return bool(self.trace.calls) and not any(map(values.value_problems, self.parameters))

    @property
    def has_open_values(self) -> bool:
        return any({UNKNOWN, CLOCK}.intersection(call.sql) for call in self.trace.calls)

    @property
    def uses_clock(self) -> bool:
        return self.trace.marks.blurred(*(call.sql for call in self.trace.calls)) == CLOCK

    @property
    def does_more(self) -> bool:
        """Tell whether it does more than either sending SQL or starting other scripts."""
        senders = {call.script for call in self.trace.calls}
        is_mixed = self.file in senders and len(senders) > 1
        return is_mixed or self.trace.does_other_work or bool(self.trace.gaps)

    def sql(self, dialect: str = "") -> str:
        """Return all that it sends to the engines of one dialect, or of any."""
        calls = (c for c in self.trace.calls if dialect in ("", *(c.dialects or [dialect])))
        return self.trace.marks.with_parameters("\n;\n".join(c.sql for c in calls), "dataworks")


def find_jobs(root: Path, scripts: Sequence[str], encoding: str) -> dict[str, ScriptJob]:
    """Return the scripts that use tables, or may."""
    find = partial(ProjectFiles(root, Sources(root)).find, encoding)
    jobs = map_in_processes(partial(_job, find), scripts, what="scripts")
    return {job.file: job for job in jobs if job}


def _job(find: FindFile, file: str) -> ScriptJob | None:
    script = find(file, "") if file.lower().endswith(tuple(SCRIPT_OPERATORS)) else None
    if not (script and _uses_tables(probe := follow(script, find, None))):
        return None
    for all_used in (False, True):
        parameters = expected_parameters(probe, script.text, all_used=all_used)
        values = tuple((name, each.value) for name, each in parameters.items())
        trace = follow(script, find, Parameters(values=values))
        if trace.calls or not probe.calls:
            break
    return ScriptJob(file, parameters, trace if _uses_tables(trace) else probe)


def _uses_tables(trace: Trace) -> bool:
    return bool(trace.calls or trace.gaps or trace.folders_filled)


def main_dialects(jobs: Iterable[ScriptJob]) -> Sequence[str]:
    """Return the dialects of the client that most scripts use."""
    votes = Counter(each for job in jobs for each in {call.dialects for call in job.trace.calls})
    return min(votes, key=lambda dialects: (-votes[dialects], dialects), default=())


def is_driver(
    job: ScriptJob, jobs: Mapping[str, ScriptJob], lineages: Mapping[str, Lineage]
) -> bool:
    """Tell whether a script only starts jobs that are better nodes of their own.

    Those are several jobs, one job for many days, or SQL files whose lineage gives their order.
    """
    trace = job.trace
    senders = {call.script for call in trace.calls}
    if senders == {job.file}:
        files = [file for file in trace.files if is_sql_like(file)]
        tables = [t.name for file in files for t in lineages.get(file, Lineage()).outputs]
        is_plain = not (trace.binds_variables or job.does_more)
        is_ordered = len(tables) == len(set(tables))
        return is_plain and is_ordered and len(trace.calls) == len(files) >= _MANY_FILES
    inner = [jobs[file] for file in senders if file != job.file and file in jobs]
    if len(inner) == len(senders) == 1 and job.uses_clock > inner[0].uses_clock:
        # It only chooses the days, unless it also tells the job its tables.
        own, others = ({t.name for t in lineages[each.file].outputs} for each in (job, inner[0]))
        if own and own == others:
            return True
    inner = [each for each in inner if each.stands_alone]
    if len(inner) != len(senders) or not inner:
        return len(inner) >= _MANY_FILES
    repeats = len(trace.calls) > len(inner[0].trace.calls)
    return len(inner) > 1 or repeats or job.has_open_values > inner[0].has_open_values


def outermost(jobs: Mapping[str, ScriptJob]) -> dict[str, ScriptJob]:
    """Leave out the scripts that others run or source, and tools that run any file."""
    used = set()
    for job in jobs.values():
        senders = {call.script for call in job.trace.calls}
        for file in job.trace.files.keys() - {job.file}:
            # One job may import a function from another.
            is_job = file.endswith(".py") and file in jobs and jobs[file].trace.has_written(0)
            if file in senders or not is_job:
                used.add(file)
    return {
        file: job
        for file, job in jobs.items()
        if file not in used and (job.trace.calls or not job.trace.runs_any_file)
    }


def settings_files(jobs: Mapping[str, ScriptJob], others: Collection[str]) -> dict[str, str]:
    """Name each script's YAML file. `others` are the folder's SQL and YAML files."""
    names: dict[str, str] = {}
    by_stem: dict[str, set[str]] = {}
    for file in others:
        by_stem.setdefault(posixpath.splitext(file)[0].lower(), set()).add(file)
    for file, job in jobs.items():
        folder, (stem, ending) = (
            posixpath.dirname(file),
            posixpath.splitext(posixpath.basename(file)),
        )
        stem = stand_in(stem, set()) if id_problem(stem) else stem
        while stem.lower() in ("workflow", "dwdeps") or (
            by_stem.get(posixpath.join(folder, stem).lower(), set()) - job.trace.files.keys()
        ):
            stem += ending.replace(".", "_")
        names[file] = posixpath.join(folder, f"{stem}.yml")
        by_stem.setdefault(names[file][:-4].lower(), set()).add(names[file])
    return names


def settings_text(job: ScriptJob, inputs: Sequence[str]) -> str:
    lines = [f"script: {scalar(posixpath.basename(job.file))}"]
    if job.parameters:
        lines.append("parameters:")
    for name, (value, remark, _) in job.parameters.items():
        key = name if name.isdigit() else scalar(name)
        lines.append(f"  {key}: {scalar(value)}" + f"  # {remark}" * bool(remark))
    if (folder := job.trace.working_folder) is not None:
        cwd = posixpath.relpath(f"/{folder}", f"/{posixpath.dirname(job.file)}")
        lines.append(f"args: {{cwd: {scalar(cwd)}}}  # where its relative paths start")
    if inputs:
        lines.append(
            f"inputs: [{', '.join(map(scalar, inputs))}]  # they fetch the files that it loads"
        )
        lines.append("auto_parse: true  # its other tables count all the same")
    return "\n".join(lines) + "\n"


def fetchers(jobs: Mapping[str, ScriptJob], names: Mapping[str, str]) -> dict[str, list[str]]:
    """Return for each script the nodes whose Sqoop imports fill a folder that it loads."""
    stems = {file: posixpath.basename(names[file])[:-4] for file in jobs}
    counts = Counter(stems.values())
    folders = {
        (job.trace.marks.with_parameters(folder, "dataworks").rstrip("/"), file)
        for file, job in jobs.items()
        for folder in job.trace.folders_filled
        if counts[stems[file]] == 1
    }
    texts = {file: job.sql() for file, job in jobs.items() if folders and not job.trace.gaps}
    return {
        file: sorted(
            {
                stems[by]
                for path, by in folders
                if by != file and path in sql and re.search(f"{re.escape(path)}['\"/]", sql)
            }
        )
        for file, sql in texts.items()
    }
