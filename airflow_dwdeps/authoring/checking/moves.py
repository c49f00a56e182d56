"""Find the nodes that a change renames or moves, and that would leave their history behind."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from airflow_dwdeps.model.project import Code, Finding, Node, Project


def earlier_selves(before: Project, after: Project) -> dict[str, Node]:
    """Return by id each node as it was before the change, under that id or its `renamed_from`."""
    by_key = {old.key: old for old in before.nodes.values()}
    found = {}
    for node in after.nodes.values():
        renamed = (by_key[key] for key in node.earlier_keys if key in by_key)
        if old := before.nodes.get(node.id) or min(renamed, key=lambda e: e.id, default=None):
            found[node.id] = old
    return found


def moved_nodes(before: Project, after: Project) -> Iterator[Finding]:
    followed = {key for node in after.nodes.values() for key in (node.key, *node.earlier_keys)}
    gone: dict[tuple[int, str], Node] = {}
    for each in before.nodes.values():
        if each.key not in followed and each.id not in after.nodes:
            for trait in _traits(each):
                gone.setdefault(trait, each)
    earlier = earlier_selves(before, after)
    old_keys = {old.key for old in before.nodes.values()}
    for node in after.nodes.values():
        # A node whose schedule cannot be read is in its workflow's DAG only until that is fixed.
        if node.key in old_keys or any(error.code is Code.CONFIG_ERROR for error in node.errors):
            continue
        file, old = node.settings_file or node.file, earlier.get(node.id)
        if old and old.key in node.earlier_keys:
            message = _cut_off_by_schedule(old, node)
        else:
            old = old or _likely_earlier_self(node, gone)
            message = _lacks_key(old, node, after) if old else ""
        if message:
            yield Finding(Code.CHANGES_DAG, file, 1, message)


def _traits(node: Node) -> Iterator[tuple[int, str]]:
    """Yield what a renamed node may be known by. The lower the number, the surer the sign."""
    if node.fingerprint:
        yield 0, node.fingerprint
    yield from ((1, each.name) for each in node.outputs if each.is_table)
    yield 2, node.name


def _likely_earlier_self(node: Node, gone: Mapping[tuple[int, str], Node]) -> Node | None:
    fitting = (trait for trait in _traits(node) if trait in gone)
    best = min(fitting, key=lambda trait: (trait[0], gone[trait].id), default=None)
    return gone[best] if best else None


def _lacks_key(old: Node, node: Node, after: Project) -> str:
    what = f"{node.id} seems to have been {old.id}"
    if old.id == node.id:
        what = f"{node.id} moves from the DAG {old.dag_id} to {node.dag_id}"
    # Its earlier id leads to that DAG only if the files still know the DAG by that workflow.
    workflow = after.workflows.get(old.workflow)
    is_known = (workflow.dag_id if workflow else old.workflow) == old.dag_id
    name = old.id if is_known else f"{old.dag_id}.{old.name}"
    file = node.settings_file or f"{node.file.rpartition('.')[0]}.yml"
    return (
        f"{what}, and its history stays behind: its failures would vanish, and a correction of an "
        f"earlier day would not reach its readers. Add `renamed_from: {name}` to {file}."
    )


def _cut_off_by_schedule(old: Node, node: Node) -> str:
    then, now = old.timing.schedule, node.timing.schedule
    if not (then and now and then.first_run and now.first_run):
        return ""
    if len(then.crontab.times) != len(now.crontab.times):
        return (
            f"{node.id} runs more or less often than as {old.id}, so its earlier instances do not "
            "match today's. Backfill what its readers still need."
        )
    if (first := then.local(then.first_run).date()) < now.local(now.first_run).date():
        return (
            f"{node.id} starts later than it did as {old.id}, so readers leave out its earlier "
            f"days. Give its workflow `start_date: {first}`. Those days do not run again."
        )
    return ""
