"""Which files of a project are workflows and nodes."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import translate
from pathlib import Path
from typing import Any, NamedTuple

from airflow_dwdeps.project.cache_store import reason
from airflow_dwdeps.project.files.sources import on_disk, printable

PROJECT_FILE = "dwdeps.yml"
MAX_ID_LENGTH = 250
YAML_ENDINGS = (".yml", ".yaml")
# The endings that warehouses give to files of SQL, and to other jobs.
SQL_ENDINGS = (".sql", ".hql", ".hiveql", ".sparksql", ".osql", ".pgsql", ".psql")
JOB_ENDINGS = (*SQL_ENDINGS, ".py", ".sh", ".bash", ".ksh")
_WORKFLOW_FILES = ("workflow.yml", "workflow.yaml")
_WILDCARD = re.compile(r"[*?[]")
_ID = re.compile(r"[\w.-]+")
# A key at the top level, in block or flow style.
_NODE_KEY = re.compile(
    rb"""(?m)(?:^|\A(?:\xef\xbb\xbf)?(?:\{(?:[^{]*,)?)?\s*)"""
    rb"""["']?(?:operator|sync|check|virtual)["']?[ \t]*:"""
)


class FileRules(NamedTuple):
    """The keys of dwdeps.yml that decide which files belong to the project."""

    ignore: Sequence[str] = ()
    extensions: Sequence[str] = (".sql",)
    definitions: Sequence[str] = ()

    @classmethod
    def from_settings(cls, values: Mapping[str, Any]) -> FileRules:
        return cls(**{key: values[key] for key in cls._fields if values.get(key)})

    def sql_stem(self, name: str) -> str | None:
        """Return a SQL file's name without its ending, or None for any other file."""
        lower = name.lower()
        length = max((len(each) for each in self.extensions if lower.endswith(each)), default=0)
        return name[:-length] if length else None


_DEFAULT_RULES = FileRules()


class FolderListing(NamedTuple):
    """The SQL and YAML files of one folder, sorted. `path` is empty or ends in a slash."""

    path: str
    files: list[str]
    folders: list[str]
    problem: str | None
    # The other files that look like jobs, such as `load.sh`.
    job_files: list[str]


class NodeFiles(NamedTuple):
    """A SQL file, YAML files of the same stem, or both. More than one YAML file is an error."""

    stem: str
    sql: str | None
    yaml: list[str]

    @property
    def file(self) -> str:
        return self.sql or self.yaml[0]


class WorkflowFolder(NamedTuple):
    path: str
    name: str
    # More than one is an error.
    files: list[str]
    # The dwdeps.yml of another project that lies between it and the root.
    other_root: str | None
    nodes: list[NodeFiles]
    # The files that look like jobs but are neither SQL nodes nor ignored.
    job_files: list[str]


class Layout(NamedTuple):
    listings: list[FolderListing]
    workflows: list[WorkflowFolder]
    # SQL files outside every workflow.
    strays: list[str]
    # YAML files outside every workflow that belong to no SQL file. They may be another tool's.
    loose_yaml: list[str]
    # The SQL files under `definitions`, each with the workflow whose settings it has, if any.
    definitions: list[tuple[NodeFiles, WorkflowFolder | None]]


def id_problem(name: str, limit: int = MAX_ID_LENGTH) -> str | None:
    """Say why Airflow refuses `name` as the id of a DAG or task, if it does."""
    if len(name) > limit:
        return f"is longer than {limit} characters"
    if not _ID.fullmatch(name) or ".." in name:
        return "holds characters that Airflow allows in no id"
    return None


def is_sql_like(file: str) -> bool:
    return file.lower().endswith(SQL_ENDINGS)


def defines_node(data: bytes) -> bool:
    """Tell a YAML file that defines a node, even a broken one, from another tool's."""
    return _NODE_KEY.search(data) is not None


def matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    """Return a test of whether a whole text fits any of the shell-style patterns."""
    # `init` may list hundreds of plain names, which are slow to compile and to try one by one.
    plain, wild = set(), []
    for pattern in patterns:
        if _WILDCARD.search(pattern):
            wild.append(translate(pattern))
        else:
            plain.add(pattern.lower())
    fits = re.compile("|".join(wild) or "(?!)", re.IGNORECASE).match
    return (lambda text: text.lower() in plain or fits(text)) if plain else fits


def ignorer(patterns: Sequence[str]) -> Callable[[str], object]:
    """Return a test for paths from the root, those of folders with a slash at the end.

    As in `.gitignore`, a pattern without a slash inside applies at any depth.
    """
    whole = []
    for typed in patterns:
        pattern = typed.replace("\\", "/").removeprefix("./").rstrip("/")
        starts = [""] if "/" in pattern else ["", "*/"]
        for form in {pattern, pattern.replace("**/", "")}:
            whole += [start + form.lstrip("/") + end for start in starts for end in ("", "/")]
    return matcher(whole)


def file_matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Return a test of whether a file, or a folder above it, fits one of the patterns."""
    fits = ignorer(patterns)

    def covers(file: str) -> bool:
        folders = (file[: index + 1] for index, char in enumerate(file) if char == "/")
        return bool(patterns) and any(map(fits, (file, *folders)))

    return covers


def list_folder(root: Path, path: str, rules: FileRules) -> FolderListing:
    """Hidden names are left out: editors, git and Kubernetes keep their own files under them."""
    files, folders, job_files, problem = [], [], [], None
    endings = (*rules.extensions, *YAML_ENDINGS)
    try:
        with os.scandir(on_disk(root, path)) as entries:
            for entry in entries:
                name = printable(entry.name)
                if name.startswith(".") or name == "__pycache__":
                    continue
                # Unlike `entry.is_dir`, this is false for a link that leads to itself.
                if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                    folders.append(name)
                elif name.lower().endswith(endings):
                    files.append(name)
                elif name.lower().endswith(JOB_ENDINGS) and name != "__init__.py":
                    job_files.append(name)
    except OSError as error:
        problem = reason(error)
    return FolderListing(path, sorted(files), sorted(folders), problem, sorted(job_files))


def walk(root: Path, rules: FileRules, start: str = "") -> Iterator[FolderListing]:
    """List `start` and the folders below it, parents first. Links are followed, but not upwards."""
    ignored = ignorer(rules.ignore)
    stack: list[tuple[str, tuple[Path, ...]]] = [(start, ())]
    while stack:
        path, above = stack.pop()
        here = Path(on_disk(root, path))
        real = above[-1] / here.name if above and not here.is_symlink() else here.resolve()
        if any(folder.is_relative_to(real) for folder in above):
            continue
        listing = list_folder(root, path, rules)
        yield listing
        below = (f"{path}{name}/" for name in reversed(listing.folders))
        stack += [(folder, (*above, real)) for folder in below if not ignored(folder)]


def files_by_name(root: Path) -> dict[str, list[str]]:
    """Return the paths of all files, of any ending and ignored or not, by their last part."""
    found: dict[str, list[str]] = {}
    for listing in walk(root, FileRules(extensions=("",))):
        for name in listing.files:
            found.setdefault(name, []).append(listing.path + name)
    return found


def discover(root: Path, rules: FileRules = _DEFAULT_RULES) -> Layout:
    """A node belongs to the nearest folder above it that has a workflow.yml."""
    layout, ignored = Layout([], [], [], [], []), ignorer(rules.ignore)
    is_definition = file_matcher(rules.definitions)
    context: dict[str, tuple[WorkflowFolder | None, str | None]] = {}
    for listing in walk(root, rules):
        layout.listings.append(listing)
        path = listing.path
        above, _, name = path[:-1].rpartition("/")
        workflow, other_root = context.get(f"{above}/" if above else "", (None, None))
        if path and PROJECT_FILE in listing.files:
            other_root = path + PROJECT_FILE
        if own := [file for file in listing.files if file.lower() in _WORKFLOW_FILES]:
            files = [path + file for file in own]
            name = name or printable(root.name)
            workflow = WorkflowFolder(path, name, files, other_root, [], [])
            layout.workflows.append(workflow)
        context[path] = workflow, other_root
        nodes = [node for node in node_files(listing, rules) if not ignored(node.file)]
        job_files = [path + file for file in listing.job_files if not ignored(path + file)]
        if rules.definitions:
            # Such a file is read whatever its ending, as long as that is one of SQL.
            others = [NodeFiles("", file, []) for file in job_files if is_sql_like(file)]
            layout.definitions.extend(
                (each, workflow) for each in nodes + others if each.sql and is_definition(each.sql)
            )
            nodes = [node for node in nodes if not is_definition(node.file)]
            job_files = [file for file in job_files if not is_definition(file)]
        if workflow:
            workflow.nodes.extend(nodes)
            workflow.job_files.extend(job_files)
        else:
            layout.strays.extend(node.sql for node in nodes if node.sql)
            layout.loose_yaml.extend(file for node in nodes if not node.sql for file in node.yaml)
    return layout


def node_files(listing: FolderListing, rules: FileRules) -> list[NodeFiles]:
    """Pair each YAML file with the SQL file of the same stem, ignoring case if need be."""
    path = listing.path
    files = [f for f in listing.files if f.lower() not in _WORKFLOW_FILES and f != PROJECT_FILE]
    stems = {file: rules.sql_stem(file) for file in files}
    nodes = [NodeFiles(stem, path + file, []) for file, stem in stems.items() if stem]
    by_stem = {node.stem.lower(): node for node in nodes} | {node.stem: node for node in nodes}
    for file in files:
        if stems[file]:
            continue
        stem = file.rpartition(".")[0]
        node = by_stem.get(stem) or by_stem.get(stem.lower())
        if node is None:
            node = by_stem[stem] = NodeFiles(stem, None, [])
            nodes.append(node)
        node.yaml.append(path + file)
    return nodes
