"""Nodes whose code is a shell or Python file. Tasks read that file when they run."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.lineage.files import decode_sql
from airflow_dwdeps.lineage.model import Origin
from airflow_dwdeps.model.project import Code, Finding
from airflow_dwdeps.project.cache_store import Cache
from airflow_dwdeps.project.files.possible_outputs import in_any_project
from airflow_dwdeps.project.files.settings import parameter_finding
from airflow_dwdeps.project.files.sources import Sources
from airflow_dwdeps.project.files.sql import ParseOptions, SqlFile
from airflow_dwdeps.project.linking.accepted import AcceptedErrors
from airflow_dwdeps.project.linking.fingerprints import script_code
from airflow_dwdeps.project.linking.lineage_mismatches import lineage_mismatches
from airflow_dwdeps.project.linking.node_drafts import NodeDraft, fill
from airflow_dwdeps.project.scripts.following import ProjectFiles
from airflow_dwdeps.project.scripts.summary import ScriptSummary, cache_scripts, load_script
from airflow_dwdeps.project.scripts.trace import Found

_SUGGESTED = 12
_OUTSIDE = ("/", "../")
# Adds the tables of the routines that some SQL calls.
WithBodies = Callable[[SqlFile, ParseOptions], SqlFile]


def _parts_of_values(draft: NodeDraft, path: str, text: str) -> Iterator[Finding]:
    """Bash would take `${rows[1]}` for an item of an array, and give empty text."""
    for match in re.finditer(r"(?m)^[^#\n]*?(\$\{([\w.]+?)(?:\[|\.length))", text):
        if (
            path.lower().endswith(".sh")
            and match[2] in draft.settings.parse_options.parameters.late
        ):
            message = (
                f"A shell script gets ${{{match[2]}}} as one text. For a part, assign it under "
                f'`parameters`, as in `first: "${{{match[2]}[0]}}"`, and use $first.'
            )
            yield Finding(Code.CONFIG_ERROR, path, text.count("\n", 0, match.start(1)) + 1, message)


def fill_script_nodes(
    drafts: Sequence[NodeDraft],
    files: ProjectFiles,
    with_bodies: WithBodies,
    cache: Cache,
    jobs: int,
) -> set[NodeDraft]:
    """Fill the drafts whose code is a script, and return them."""
    drafts = [draft for draft in drafts if draft.own.get("script")]
    if jobs != 1:
        scripts = ((_script_to_follow(d, files), d.settings.parse_options) for d in drafts)
        cache_scripts(((each, options) for each, options in scripts if each), files, cache, jobs)
    return {draft for draft in drafts if _fill_script_node(draft, files, with_bodies, cache)}


def _script_to_follow(draft: NodeDraft, files: ProjectFiles) -> Found | None:
    """One in the wrong encoding has its error, but is followed, so that its readers wait for it."""
    path = _named_path(draft, "script")
    if path.startswith(_OUTSIDE):
        return None
    script = files.find(draft.settings.parse_options.encoding, path, "")
    is_wanted = draft.settings.values.get("auto_parse", True) or draft.files.sql
    return script if script and script.path == path and is_wanted else None


def _fill_script_node(
    draft: NodeDraft, files: ProjectFiles, with_bodies: WithBodies, cache: Cache
) -> bool:
    """Fill a draft that has `script`, unless a SQL file of its name is another job."""
    settings, options = draft.settings, draft.settings.parse_options
    found, text = ScriptSummary(), read_named_file(draft, "script", files.sources)
    is_parsed = settings.values.get("auto_parse", True)
    if script := _script_to_follow(draft, files):
        found = load_script(script, options, partial(files.find, options.encoding), cache)
    if draft.files.sql:
        if draft.files.sql not in found.files:
            draft.script = None
            return False
        # A wrapper and the file that it runs are one node.
        nodes = draft.workflow.folder.nodes
        index = nodes.index(draft.files)
        draft.files = nodes[index] = draft.files._replace(sql=None)
    draft.script_files = found.files
    draft.findings += _parts_of_values(draft, draft.code_file, text or "")
    draft.code += [*script_code(text or "", draft.code_file, options.parameters), *found.code]
    # A script gets every assigned parameter, where SQL gets only those that it names.
    for name, _ in options.parameters.values:
        for problem in options.parameters.value_problems(name)[:1]:
            draft.findings.append(parameter_finding(settings, problem, "parameters", name))
    may_go_on = settings.values.get("args", {}).get("stop_on_error") is False
    draft.findings += [
        Finding(code, draft.code_file, line, message)
        for code, line, message in found.errors
        if not (may_go_on and code == Code.HIDDEN_FAILURE)
    ]
    _add_tables(draft, found if is_parsed else ScriptSummary(), with_bodies)
    return True


def _add_tables(draft: NodeDraft, found: ScriptSummary, with_bodies: WithBodies) -> None:
    sql = with_bodies(SqlFile(None, found.sql), draft.settings.parse_options).summary
    if found.gap:
        line, cause = found.gap
        message = f"This line {cause}, so not all of the script's tables can be seen."
        sql = sql._replace(unseen_bodies=[(line, message + _suggestion(found))])
    summary = fill(draft, SqlFile(None, sql))
    if draft.default and sql.outputs and not draft.has_last_word:
        draft.default = draft.default._replace(is_table=False)
    if draft.settings.values.get("auto_parse", True):
        errors = list(lineage_mismatches(draft, summary))
        draft.findings += errors
        accepted = AcceptedErrors(draft.settings.values.get("accept", {}))
        if found.likely_outputs and any(accepted.remaining(errors, draft.files.file)):
            names = ((name.rpartition(".")[2], True) for name in found.likely_outputs)
            draft.possible_outputs = in_any_project(names)


def _suggestion(found: ScriptSummary) -> str:
    sides = (("inputs", found.likely_inputs), ("outputs", found.likely_outputs))
    lines = [f"`{key}: [{', '.join(names[:_SUGGESTED])}]`" for key, names in sides if names]
    return f" Its text suggests {' and '.join(lines)}." if lines else ""


def defer_to_declarations(
    drafts: Sequence[NodeDraft], is_external: Callable[[str], object]
) -> list[NodeDraft]:
    """Where a script declares its tables, drop the further ones of its SQL that would be errors.

    Those are the outputs that another node has, and the inputs that none has. Return the nodes
    concerned, which an edit to any file could change.
    """
    scripts = [
        draft for draft in drafts if draft.has_last_word and (draft.requests or draft.outputs)
    ]
    if not scripts:
        return []
    makers = Counter(output.name for draft in drafts for output, _ in draft.outputs)
    named = {
        draft.default.name: draft for draft in drafts if draft.default and draft.default.is_table
    }
    for draft in scripts:
        complete = draft.settings.parse_options.namespace.complete
        declared = {complete(entry["output"]) for entry in draft.own.get("outputs", ())}
        spare = {
            output.name
            for output, _ in draft.outputs
            if output.name not in declared
            and (makers[output.name] > 1 or named.get(output.name, draft) is not draft)
        }
        draft.outputs = [each for each in draft.outputs if each[0].name not in spare]
        draft.changes = [change for change in draft.changes if change.name not in spare]
        draft.slices = draft.slices._replace(
            scratch=tuple(each for each in draft.slices.scratch if each[0] not in spare)
        )
    made = {output.name for draft in drafts for output, _ in draft.outputs} | named.keys()
    for draft in scripts:
        draft.requests = [
            request
            for request in draft.requests
            if request.origin is not Origin.PARSED
            or request.name in made
            or any(map(is_external, draft.spellings(request.name, request.written)))
        ]
    return scripts


def _named_path(draft: NodeDraft, key: str) -> str:
    typed: str = draft.own[key]
    return posixpath.normpath(posixpath.join(posixpath.dirname(draft.files.file), typed))


def read_named_file(draft: NodeDraft, key: str, sources: Sources) -> str | None:
    """Make the file under this key the node's `script`. Return its text, or add a finding."""
    settings, path = draft.settings, _named_path(draft, key)
    try:
        if path.startswith(_OUTSIDE):
            raise DwdepsError("It lies outside the project", "Move it in, or link to it.")
        draft.script = path
        return decode_sql(sources.read(path), settings.parse_options.encoding)
    except DwdepsError as error:
        draft.findings.append(settings.finding(f"{key}: {path}: {error.message}", key))
        return None
