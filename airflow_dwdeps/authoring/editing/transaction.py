"""Try an edit on a copy of the project, and save it only if it breaks nothing there."""

from __future__ import annotations

from collections import Counter
from pathlib import Path, PurePosixPath

from airflow_dwdeps.authoring.checking.graph_diff import scratch_root
from airflow_dwdeps.authoring.editing.files import Draft, save
from airflow_dwdeps.authoring.lookup import readers_of
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.project import Code, Node, Project
from airflow_dwdeps.progress import step
from airflow_dwdeps.project.files.discovery import FileRules, walk
from airflow_dwdeps.project.files.loading import read_file_rules
from airflow_dwdeps.project.loader import load_project

_UNCHANGED = "Nothing was changed."


class Transaction:
    """The files that one edit of `node` changes."""

    def __init__(self, project: Project, node: Node) -> None:
        self.project = project
        self.node = node
        self._drafts: dict[Path, Draft] = {}
        self.require_readable(node, Code.CONFIG_ERROR)

    @property
    def changed(self) -> list[Draft]:
        return [draft for draft in self._drafts.values() if draft.changed]

    def require_readable(self, node: Node, code: Code) -> None:
        for error in node.errors:
            if error.code is code:
                raise DwdepsError(f"{node.id} has an error to fix first: {error}", _UNCHANGED)

    def settings(self, node: Node) -> Draft:
        beside = PurePosixPath(node.file).with_name(f"{node.name}.yml")
        return self._open(node.settings_file or str(beside), "utf-8")

    def sql(self) -> Draft:
        self.require_readable(self.node, Code.SQL_ERROR)
        return self._open(self.node.file, self.node.encoding)

    def _open(self, file: str, encoding: str) -> Draft:
        path = self.project.root / file
        if path not in self._drafts:
            self._drafts[path] = Draft.open(path, encoding)
        return self._drafts[path]

    @step("trying the edit")
    def commit(self) -> Project:
        """Save the changes, and return the project as it is with them."""
        if not self.changed:
            return self.project
        after = self._load_with_changes()
        self._refuse_lost_outputs(after)
        self._refuse_new_errors(after)
        save(self.changed)
        return after

    def _load_with_changes(self) -> Project:
        root = self.project.root
        changed = {draft.path: draft for draft in self.changed}
        with scratch_root(root) as scratch:
            for listing in walk(root, FileRules(extensions=read_file_rules(root).extensions)):
                (scratch / listing.path).mkdir(exist_ok=True)
                for file in (listing.path + name for name in listing.files + listing.job_files):
                    if root / file not in changed:
                        (scratch / file).symlink_to(root / file)
            for path, draft in changed.items():
                if not draft.emptied:
                    (scratch / path.relative_to(root)).write_bytes(draft.data())
            return load_project(scratch, jobs=0)

    def _refuse_lost_outputs(self, after: Project) -> None:
        node = self.node
        kept = {output.name for output in after.nodes[node.id].outputs}
        if any(error.code is Code.DUPLICATE_OUTPUT for error in node.errors):
            # Removing the table from one of its two writers fixes that error, so allow it.
            kept = {output.name for other in after.nodes.values() for output in other.outputs}
        for output in node.outputs:
            if output.name not in kept and (ids := readers_of(self.project, node, output.name)):
                raise DwdepsError(
                    f"{Code.OUTPUT_IN_USE.value}: {output.name} is an input of {', '.join(ids)}",
                    f"Remove it there first. {_UNCHANGED}",
                )

    def _refuse_new_errors(self, after: Project) -> None:
        # Report the edited node first, since its error is the cause of the others.
        for node in sorted(after.nodes.values(), key=lambda node: node.id != self.node.id):
            old = self.project.nodes[node.id].errors
            more = Counter(e.code for e in node.errors) - Counter(e.code for e in old)
            for error in node.errors:
                if error.code in more and error.message not in {each.message for each in old}:
                    raise DwdepsError(
                        f"That would give {node.id} the error {error.code.value}: {error.message}",
                        _UNCHANGED,
                    )
