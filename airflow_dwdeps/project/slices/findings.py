"""The findings that follow from how nodes write and read: what could lose or double rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import combinations

from airflow_dwdeps.model.hops import Hop
from airflow_dwdeps.model.project import Code, Finding, Input
from airflow_dwdeps.model.slices import Extent, Read, Write, WriteKind
from airflow_dwdeps.model.timing import Timing
from airflow_dwdeps.project.answers import Answers
from airflow_dwdeps.project.linking.history import waits_for
from airflow_dwdeps.project.linking.node_drafts import NodeDraft
from airflow_dwdeps.project.linking.producers import Producers
from airflow_dwdeps.project.slices.writes import Writers, Writing, scratch_tables
from airflow_dwdeps.schedule.matching import Mode, Rule
from airflow_dwdeps.schedule.periods import overlap, sample_times
from airflow_dwdeps.schedule.sample_days import first_year, sample_days
from airflow_dwdeps.schedule.zones import UTC


def not_repeatable(draft: NodeDraft, writes: Sequence[Write]) -> Iterator[Finding]:
    settings = draft.settings
    has_decided = settings.values.get("rerun") in ("always", "never")
    if has_decided or draft.workflow.manual or settings.is_unreadable("rerun", "outputs"):
        return
    for write in writes:
        # Who declares an append knows of it.
        if write.can_repeat or write.is_declared:
            continue
        settings_file = f"{draft.files.stem}.yml"
        if write.moved:
            what = f"takes the rows out of {write.moved}, so an instance can run only once"
            fix = "Fill that table anew in the same file"
        elif write.kind is WriteKind.APPEND:
            what = f"appends to {write.table}, so a second run of an instance would double its rows"
            place = "into the writer's `preSql`" if draft.sync else "before it"
            fix = f"Put `{write.delete_statement}` {place}"
            if draft.sync and draft.sync.writer.dialect == "odps":
                fix = 'Give the writer `"truncate": true`'
        else:
            what = f"rewrites {write.table} from its own rows, so an instance can run only once"
            fix = "Write each day into a partition of its own"
        message = (
            f"This {'job' if draft.sync else 'statement'} {what}. Retries, Clear and plans will "
            f"not repeat it. {fix}, or, if a second run does no harm, put `rerun: always` in "
            f"{settings_file} or a file above it."
        )
        yield Finding(Code.NOT_REPEATABLE, draft.code_file, write.line, message)


def reads_itself(draft: NodeDraft, writers: Writers, reads: Sequence[Read]) -> Iterator[Finding]:
    """Warn of a node that reads its own table, unless its instances are ordered without help."""
    settings = draft.settings
    if "depends_on_past" in draft.own or settings.is_unreadable("depends_on_past"):
        return
    for name, _, line, _ in draft.own_reads if draft.timing.schedule else ():
        if _is_ordered(draft, name, writers.of[draft].get(name), reads):
            continue
        message = (
            f"The node reads {name}, which it also writes, but does not show which days, so "
            "nothing makes its instances run in order. If it builds on its previous instance, put "
            f"`depends_on_past: true` in {draft.files.stem}.yml; if not, `depends_on_past: false`."
        )
        yield Finding(Code.READS_ITSELF, draft.code_file, line, message)
        return


def _is_ordered(
    draft: NodeDraft, name: str, writing: Writing | None, reads: Sequence[Read]
) -> bool:
    if any(
        request.name in (name, draft.name, draft.id)
        and (request.rule.mode is Mode.PREVIOUS or request.entry.get("days"))
        for request in draft.requests
    ):
        return True
    if not writing or writing.write.kind is WriteKind.UNKNOWN:
        return False
    if writing.write.kind is WriteKind.CUMULATIVE or name not in writing.sources:
        return True
    return bool(writing.columns) and all(r.extent is Extent.DAYS for r in reads if r.table == name)


def overwritten_first(
    draft: NodeDraft, inputs: Sequence[Input], writers: Writers, answers: Answers
) -> Iterator[Finding]:
    """Report each input that asks for an instance of a whole table which is always gone by then."""
    for request, resolved in zip(draft.requests, inputs, strict=True):
        for need in resolved.needs:
            maker = writers.by_id.get(need.upstream)
            writing = writers.of[maker].get(resolved.name) if maker and maker is not draft else None
            if not (writing and writing.write.is_dated_whole):
                continue
            if answers.of(
                bool, _is_always_gone, need.rule, need.timing, draft.timing, need.sequential
            ):
                message = (
                    f"{need.upstream} replaces all of {resolved.name} on each run, and its next "
                    f"run always comes before this node could read what {need.rule} chooses. Write "
                    f"`{{output: {request.written}, mode: latest}}` under `inputs`, or give that "
                    "table a partition for each day."
                )
                yield request.finding(Code.NEVER_MATCHES, message)


def _is_always_gone(rule: Rule, writer: Timing, reader: Timing, sequential: bool) -> bool:
    theirs, ours = writer.schedule, reader.schedule
    if not (theirs and ours) or rule.mode is Mode.LATEST:
        return False
    hop = Hop(rule, writer, reader, sequential)

    def is_gone(at: datetime) -> bool:
        selection = hop.select(at)
        chosen = selection.instances or selection.dropped
        return bool(chosen) and theirs.after(chosen[-1]) < at

    # Finding the sample days is slow, and one instance that is still there settles most cases.
    if not is_gone(ours.after(datetime(first_year([ours, theirs]), 6, 1, tzinfo=UTC))):
        return False
    return all(is_gone(at) for day in sample_days(ours, [theirs]) for at in ours.on(day))


def unordered_writers(writers: Writers, producers: Producers) -> set[NodeDraft]:
    """Report the nodes that could replace each other's rows. Return all that might come to."""
    users: dict[str, list[tuple[NodeDraft, int]]] = defaultdict(list)
    slicers: dict[str, list[tuple[NodeDraft, Writing]]] = defaultdict(list)
    for draft, writings in writers.of.items():
        if not draft.workflow.manual:
            for name, line in scratch_tables(draft).items():
                users[name].append((draft, line))
            for name, writing in writings.items():
                if writing.write.kind in (WriteKind.SLICE, WriteKind.WHOLE):
                    slicers[name].append((draft, writing))
    for name, found in users.items():
        _refuse(list(combinations(found, 2)), f"uses the scratch table {name}", producers)
    for name, rivals in slicers.items():
        pairs = [
            ((one, ours.write.line), (other, theirs.write.line))
            for (one, ours), (other, theirs) in combinations(rivals, 2)
            if _replace_same_rows(one, ours, other, theirs)
        ]
        _refuse(pairs, f"replaces the same rows of {name}", producers)
    return {draft for found in users.values() for draft, _ in found} | {
        draft for rivals in slicers.values() if len(rivals) > 1 for draft, _ in rivals
    }


def _replace_same_rows(one: NodeDraft, ours: Writing, other: NodeDraft, theirs: Writing) -> bool:
    mine, yours = set(ours.rows.fixed), set(theirs.rows.fixed)
    if not (mine <= yours or yours <= mine) or any("$" in text for text in mine | yours):
        return False
    if ours.write.kind is theirs.write.kind is WriteKind.WHOLE:
        return True
    if ours.rows.is_partial or theirs.rows.is_partial or not (ours.columns and theirs.columns):
        return False
    # Each is tried at its own time of the same day.
    intervals = [
        columns.period.at(sample_times(draft.timing.schedule)[0])
        for draft, columns in ((one, ours.columns), (other, theirs.columns))
    ]
    return ours.columns.formats[0][0] == theirs.columns.formats[0][0] and overlap(*intervals)


def _refuse(
    pairs: Sequence[tuple[tuple[NodeDraft, int], tuple[NodeDraft, int]]],
    what: str,
    producers: Producers,
) -> None:
    reported = (Code.DUPLICATE_OUTPUT, Code.MAY_DESTROY_HISTORY, Code.UNORDERED_WRITERS)
    for pair in pairs:
        (first, _), (second, _) = pair
        unreported = [
            each for each in pair if all(f.code not in reported for f in each[0].findings)
        ]
        if not unreported or any(f.code in reported[:2] for d, _ in pair for f in d.findings):
            continue
        if waits_for(first, second, producers) or waits_for(second, first, producers):
            continue
        for draft, line in unreported:
            other = second if draft is first else first
            message = (
                f"{other.id} also {what}, and neither node waits for the other, so one can destroy "
                f"the other's rows. To run this one last, put `inputs: [{{node: {other.id}}}]` in "
                f"{draft.files.stem}.yml."
            )
            draft.findings.append(Finding(Code.UNORDERED_WRITERS, draft.code_file, line, message))
