"""The three ways to load a project: all of it, one workflow, or all of it for shipping."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.project import Project, Workflow
from airflow_dwdeps.progress import step
from airflow_dwdeps.project.cache import snapshots
from airflow_dwdeps.project.cache.snapshot_reader import DamagedError, SnapshotReader, StaleError
from airflow_dwdeps.project.cache_store import FOLDER, Cache, CacheFolders
from airflow_dwdeps.project.files.discovery import PROJECT_FILE
from airflow_dwdeps.project.files.sources import Sources

if TYPE_CHECKING:
    from airflow_dwdeps.project.analysis.handwritten_dags import HandwrittenDag


def load_project(
    root: str | PathLike[str],
    *,
    jobs: int = 1,
    use_cache: bool = True,
    share_cache: bool = False,
    handwritten: Iterable[HandwrittenDag] | None = None,
) -> Project:
    """Load every workflow. Every problem becomes a finding, unless `root` is not a project.

    `jobs` is the number of processes that parse; 0 means one for each core. If `handwritten` is
    given, even empty, it lists all hand-written DAGs, and a dependency on any other is an error.
    `share_cache` also stores the results for later checkouts of the project, as Airflow needs.
    """
    path = _checked(root)
    store = CacheFolders(path, share=share_cache) if use_cache else None
    if store is None or handwritten is not None:
        return _load(path, store, jobs, handwritten)
    reader = SnapshotReader(store, path)
    try:
        with rare_collections():
            return reader.project()
    except StaleError as error:
        damaged = isinstance(error, DamagedError)
    return _load(path, store, jobs, None, anew=damaged, reader=reader)


def load_workflow(
    root: str | PathLike[str], dag_id: str, task_id: str | None = None
) -> Workflow | None:
    """Return the workflow with that DAG id, from its snapshot if its files are unchanged.

    With `task_id`, only the files that could change that task are compared.
    """
    return workflow_loader(root, task_id=task_id)(dag_id)


def workflow_loader(
    root: str | PathLike[str], *, with_sql: bool = True, task_id: str | None = None
) -> Callable[[str], Workflow | None]:
    """Return a function like `load_workflow` that checks the files once for all of its calls.

    Without `with_sql`, a node's `sql` may be None.
    """
    path = _checked(root)
    store = CacheFolders(path, share=True)
    reader = SnapshotReader(store, path)
    whole: list[dict[str, Workflow]] = []

    def load(dag_id: str) -> Workflow | None:
        if not whole:
            try:
                with rare_collections():
                    return reader.load(dag_id, with_sql=with_sql, task_id=task_id)
            except StaleError as error:
                damaged = isinstance(error, DamagedError)
            workflows = _load(path, store, 1, None, anew=damaged, reader=reader).workflows.values()
            whole.append({workflow.dag_id: workflow for workflow in workflows})
        return whole[0].get(dag_id)

    return load


def compile_project(root: str | PathLike[str], *, jobs: int = 0) -> Project:
    """Load the project, and leave in `.dwdeps/` exactly what a fresh machine needs."""
    path = _checked(root)
    store = CacheFolders(path, shipped_only=True)
    if not store.writable:
        raise DwdepsError(
            f"{path / FOLDER} cannot be written", "Compile where the project's folder is writable."
        )
    project = _load(path, store, jobs, None, anew=True)
    (path / FOLDER / ".gitignore").unlink(missing_ok=True)
    return project


def _checked(root: str | PathLike[str]) -> Path:
    path = Path(root).resolve()
    if not path.is_dir():
        raise DwdepsError(f"{root} is not a folder", f"Name the folder that holds {PROJECT_FILE}.")
    if not (path / PROJECT_FILE).exists():
        fix = "Name the folder that has one, or write one with `dwdeps init`."
        if near := [f for f in path.iterdir() if f.name.lower().startswith("dwdeps.y")]:
            fix = f"Rename {near[0].name} to it."
        elif above := [folder for folder in path.parents if (folder / PROJECT_FILE).exists()]:
            fix = f"The project's root is {above[0]}."
        raise DwdepsError(f"{root} has no {PROJECT_FILE}", fix)
    return path


@step("loading the project")
def _load(
    root: Path,
    store: CacheFolders | None,
    jobs: int,
    handwritten: Iterable[HandwrittenDag] | None,
    *,
    anew: bool = False,
    reader: SnapshotReader | None = None,
) -> Project:
    """Link the whole project. What `reader` has just read is not read again."""
    known = None if handwritten is None else {dag.dag_id: dag for dag in handwritten}
    with rare_collections():
        # A task start that finds its snapshot does not pay for this import.
        from airflow_dwdeps.project.build import build

        sources = Sources(root, kept=reader.sources.kept if reader else None)
        cache = reader.cache if reader else Cache(store)
        project, basis = build(root, sources, cache, jobs, known)
        cache.close(tidy=anew)
        # Airflow loads without `handwritten`, so snapshots must hold no findings caused by it.
        if store and known is None:
            snapshots.save(store, project, basis, sources, anew=anew)
    return project


@contextmanager
def rare_collections() -> Iterator[None]:
    """Collect garbage rarely: a load would trigger many passes over all of Airflow's objects."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, 1000, 1000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
