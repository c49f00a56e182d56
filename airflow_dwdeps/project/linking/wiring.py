"""Turn drafts into nodes: each input becomes an Airflow edge, a wait or an error."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from airflow_dwdeps.lineage.model import Origin
from airflow_dwdeps.model.audits import Audit
from airflow_dwdeps.model.needs import Need
from airflow_dwdeps.model.node import NodeKind
from airflow_dwdeps.model.project import Code, Finding, Input, Node, check_arguments, in_order
from airflow_dwdeps.model.slices import Drift, Read, Write
from airflow_dwdeps.project.analysis.schedule_mismatches import Problem, rule_problems
from airflow_dwdeps.project.answers import Answers
from airflow_dwdeps.project.linking.accepted import AcceptedErrors
from airflow_dwdeps.project.linking.control import control_of
from airflow_dwdeps.project.linking.dag_references import DagReferences, side_of
from airflow_dwdeps.project.linking.external_tables import ExternalTables
from airflow_dwdeps.project.linking.fingerprints import fingerprint_of
from airflow_dwdeps.project.linking.node_drafts import NAMING_KEYS, NEAREST, NodeDraft, Request
from airflow_dwdeps.project.linking.producers import Producers
from airflow_dwdeps.project.linking.workflow_drafts import WorkflowDraft
from airflow_dwdeps.schedule.matching import Mode, Rule

_PREVIOUS = Rule(Mode.PREVIOUS)
_Problems = list[Problem]


class NodeSlices(NamedTuple):
    writes: tuple[Write, ...]
    reads: tuple[Read, ...]
    scratch_tables: tuple[str, ...]
    drift: Drift | None
    # The outputs that it only cleans in place, so that something else must have loaded them.
    cleaned: Sequence[Request]
    audits: tuple[Audit, ...]


class Wiring:
    def __init__(
        self,
        producers: Producers,
        references: DagReferences,
        external: ExternalTables,
        accepted: AcceptedErrors,
        answers: Answers,
        slices_of: Callable[[NodeDraft, Sequence[Input]], NodeSlices],
    ) -> None:
        self._slices_of = slices_of
        self._accepted = accepted
        self._answers = answers
        self._producers = producers
        self._references = references
        self._external = external
        self._nearest: dict[NodeDraft, Need] = {}
        # For each workflow, the nodes of others that it reads from.
        self.upstreams: dict[WorkflowDraft, set[NodeDraft]] = defaultdict(set)
        # The nodes with an input to which an edit in any file could give another producer.
        self.open_nodes: set[NodeDraft] = set()

    def node(self, draft: NodeDraft) -> Node:
        settings, own, workflow = draft.settings, draft.own, draft.workflow
        inputs = tuple([self._input(draft, request) for request in draft.requests])
        draft.findings += self._hidden_writers(draft, inputs)
        parents, waits = set(), {}
        for need in [*(need for each in inputs for need in each.needs), *self._past(draft)]:
            if _is_edge(need, draft):
                parents.add(need.task_id or "")
            else:
                waits[need.upstream, str(need.rule), str(need.timing.schedule)] = need
        slices = self._slices_of(draft, inputs)
        external_tables = self._external.of_reader(draft, inputs, slices.cleaned)
        if parents or waits or external_tables or draft.timing.has_own_time:
            draft.findings += _trigger_rule(draft)
        check = check_arguments(own["check"]) if draft.kind is NodeKind.CHECK else None
        if check:
            draft.findings += self._references.check_findings(draft, check["dependencies"])
        control = control_of(draft, inputs, self._producers)
        parse_options = settings.parse_options
        findings = self._accepted.remaining(draft.findings, draft.files.file)
        return Node(
            id=draft.id,
            workflow=workflow.name,
            name=draft.name,
            dag_id=workflow.dag_id,
            description=own.get("description") or "",
            run=self._external.hold_of(draft, inputs) or settings.run,
            output_id=draft.output_id,
            project=parse_options.namespace.project or "",
            kind=draft.kind,
            timing=draft.timing,
            passes_through=draft.passes_through,
            file=draft.files.file,
            settings_file=draft.files.yaml[0] if draft.files.yaml else None,
            sql=draft.text,
            jinja=parse_options.jinja,
            script=draft.script,
            sync=draft.sync,
            encoding=parse_options.encoding,
            namespace=parse_options.namespace,
            auto_parse=settings.values.get("auto_parse", True),
            dialect=parse_options.dialect,
            conn_id=settings.values.get("conn_id"),
            operator=(settings.values if draft.files.sql else own).get("operator"),
            args=settings.values.get("args", {}),
            parameters=parse_options.parameters.of_node(workflow.dag_id, draft.output_id),
            wait=settings.wait,
            check=check,
            control=control,
            depends_on_past=own.get("depends_on_past", False),
            inputs=inputs,
            outputs=self._producers.outputs(draft),
            parents=tuple(sorted(parents)),
            waits=tuple([waits[key] for key in sorted(waits)]),
            external_tables=external_tables,
            promise=settings.promise,
            alerts=settings.alerts,
            rerun=settings.values.get("rerun", "always"),
            repeats_appends=settings.repeats_appends,
            writes=slices.writes,
            reads=slices.reads,
            scratch_tables=slices.scratch_tables,
            drift=slices.drift,
            earlier_keys=draft.earlier_keys,
            fingerprint=fingerprint_of(draft),
            writing_calls=tuple(draft.writing_calls),
            audits=slices.audits,
            findings=in_order([*workflow.findings, *findings]),
        )

    def _input(self, reader: NodeDraft, request: Request) -> Input:
        place = request.origin, request.file, request.line
        if request.entry.get("dag"):
            needs, findings = self._references.hand_written(reader, request)
            reader.findings += findings
            for maker in self._producers.bypassed(reader, request):
                message = (
                    f"{maker.id} makes {request.name} too, and this entry keeps the node from "
                    "waiting for it. Remove the entry, or list the name again without `dag`."
                )
                reader.findings.append(request.finding(Code.LINEAGE_MISMATCH, message))
            return Input(request.name, *place, needs)
        answer = self._producers.find(reader, request)
        if not answer.settled:
            self.open_nodes.add(reader)
        # If one of these keys could not be read, that is the error, and this may only follow.
        if answer.problem and not reader.settings.is_unreadable(
            *NAMING_KEYS, "external", "ignore", "inputs"
        ):
            reader.findings.append(request.finding(*answer.problem))
        needs = tuple([n for maker in answer.makers if (n := self._need(reader, request, maker))])
        # A broken workflow may have no schedule, and then there is no instance to wait for.
        broken = [m.id for m in answer.makers if m.workflow.findings and not m.workflow.schedule]
        suspects = (*answer.suspects, *broken)
        return Input(answer.name, *place, needs, answer.external, request.via, suspects)

    def _hidden_writers(self, reader: NodeDraft, inputs: Sequence[Input]) -> Iterator[Finding]:
        """Report each writer that the reader misses because a date is in the table's name."""
        for request, resolved in zip(reader.requests, inputs, strict=True):
            if request.entry.get("node") or not resolved.external:
                continue
            for writer in self._producers.spelt_otherwise(reader, request):
                if all(need.upstream != writer.node.id for each in inputs for need in each.needs):
                    message = (
                        f"With parameters filled in, {request.name} may be {writer.name}, which "
                        f"{writer.node.id} writes, and this node does not wait for that one. Spell "
                        f"both alike, or add `{{node: {writer.node.id}}}` to `inputs`."
                    )
                    yield request.finding(Code.LINEAGE_MISMATCH, message)

    def _need(self, reader: NodeDraft, request: Request, maker: NodeDraft) -> Need | None:
        ours, theirs, rule = reader.workflow, maker.workflow, request.rule
        need = self._nearest.get(maker) if rule is NEAREST else None
        if need is None:
            sequential = maker.own.get("depends_on_past", False)
            need = Need(
                maker.id,
                theirs.dag_id,
                maker.name,
                rule,
                maker.timing,
                sequential,
                maker.passes_through,
                maker.settings.run,
                earlier_keys=maker.earlier_keys,
            )
            if rule is NEAREST:
                self._nearest[maker] = need
        if theirs is not ours:
            self.upstreams[ours].add(maker)
        elif _is_edge(need, reader):
            return need
        problems: Iterable[Problem] = ()
        if theirs.manual:
            fix = "Give it a schedule, or remove the dependency."
            message = f"its workflow runs only by hand, so it has no instance to wait for. {fix}"
            problems = [(Code.NEVER_MATCHES, message)]
        elif errors := [error for error in theirs.findings if error not in ours.findings]:
            message = (
                f"its workflow is broken, so this node, which needs {request.name}, does not run. "
                f"Fix the error in {errors[0].file}:{errors[0].line}."
            )
            problems = [(Code.MISSING_PRODUCER, message)]
        elif theirs.schedule and (ours.schedule or ours.manual):
            question = rule, need.sequential, side_of(maker), side_of(reader)
            problems = self._answers.of(_Problems, rule_problems, *question)
        reader.findings += [request.finding(code, f"{maker.id}: {text}") for code, text in problems]
        return need if theirs.schedule else None

    def _past(self, draft: NodeDraft) -> tuple[Need, ...]:
        if not draft.own.get("depends_on_past"):
            return ()
        document = draft.settings.document
        line = document.line("depends_on_past")
        request = Request(draft.id, draft.id, Origin.DECLARED, document.file, line, _PREVIOUS)
        need = self._need(draft, request, draft)
        return (need,) if need else ()


def _is_edge(need: Need, reader: NodeDraft) -> bool:
    """Tell whether a plain Airflow edge serves, because each of the reader's runs has the input.

    Outside its dates a node's task is skipped, and an edge would skip the reader without a word.
    """
    return (
        need.dag_id == reader.workflow.dag_id
        and need.rule.mode is Mode.NEAREST
        and need.timing.is_in_all_runs_of(reader.timing)
    )


def _trigger_rule(draft: NodeDraft) -> Iterator[Finding]:
    values = draft.settings.values
    path: tuple[str, ...] = ("args",)
    arguments = values.get("args", {})
    if "trigger_rule" not in arguments:
        path = ("dag_args", "default_args")
        arguments = values.get("dag_args", {}).get("default_args") or {}
    rule = arguments.get("trigger_rule", "all_success")
    if rule != "all_success":
        message = (
            f"The trigger_rule {rule} would let {draft.id} run without its inputs. Remove it; "
            "`join: any` runs it after a branch, and `wait.on_skipped` says what a skip means."
        )
        yield draft.settings.finding(message, *path, "trigger_rule")
