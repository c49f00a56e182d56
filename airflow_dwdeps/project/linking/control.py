"""A node's `result`, `values`, `when`, `join` and `loop`, and the findings about them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from airflow_dwdeps.engines.conditions import Condition
from airflow_dwdeps.engines.values import late_names, names_in
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.control import (
    CONTROL_KEYS,
    DEFAULT_PASSES,
    NO_CONTROL,
    Control,
    ValueSource,
)
from airflow_dwdeps.model.project import Finding, Input
from airflow_dwdeps.project.files.discovery import PROJECT_FILE
from airflow_dwdeps.project.files.settings import parameter_finding
from airflow_dwdeps.project.linking.node_drafts import NodeDraft
from airflow_dwdeps.project.linking.producers import Producers
from airflow_dwdeps.project.linking.templated_settings import texts_in, used_names


def control_of(draft: NodeDraft, inputs: Sequence[Input], producers: Producers) -> Control:
    """Also add to the node's findings. `inputs` answer its requests, in order."""
    own = draft.own
    rebuilds = (need for each in inputs if each.file == PROJECT_FILE for need in each.needs)
    only_after = tuple(f"{need.dag_id}.{need.task_id}" for need in rebuilds)
    if CONTROL_KEYS.isdisjoint(own) and not only_after:
        return NO_CONTROL
    loop = own.get("loop") or {}
    draft.findings += _findings(draft, has_inputs=bool(inputs))
    return Control(
        has_result=own.get("result", False),
        values=tuple(_sources(draft, producers)),
        when=own.get("when") or "",
        join=own.get("join") or "",
        for_each=tuple(loop.get("for_each") or ()),
        repeat_while=loop.get("while") or "",
        max_passes=loop.get("max_passes", DEFAULT_PASSES),
        only_after=only_after,
    )


def _sources(draft: NodeDraft, producers: Producers) -> Iterator[ValueSource]:
    for name, typed in sorted(draft.own.get("values", {}).items()):
        request = next(each for each in draft.requests if each.names_node(typed))
        for maker in producers.find(draft, request).makers:
            if not (maker.own.get("result") or maker.settings.is_unreadable("result")):
                message = f"values.{name}: {maker.id} has no result. Give it `result: true`."
                draft.findings.append(draft.settings.finding(message, "values", name))
            yield ValueSource(name, maker.id, maker.workflow.dag_id, maker.name, str(request.rule))


def _findings(draft: NodeDraft, *, has_inputs: bool) -> Iterator[Finding]:
    own, settings = draft.own, draft.settings
    for key in ("result", "loop"):
        if own.get(key) and not (draft.files.sql or own.get("script")):
            yield settings.finding(f"Only a SQL file or a `script` can have `{key}`.", key)
    if own.get("join") and not has_inputs:
        yield settings.finding("It has no input to join. List its arms under `inputs`.", "join")
    if settings.is_unreadable("parameters", "parameter_style", "values", "loop"):
        return
    parameters = settings.parse_options.parameters
    every_name = set(parameters.late)
    in_loop = every_name - set(late_names(own.get("values", ()), None))
    after_pass = in_loop & {"result"}
    for path, text in texts_in((), {**own, "args": settings.values.get("args", {})}):
        if path[0] not in ("when", "loop", "args") or path[1:2] == ("max_passes",):
            continue
        if path[0] == "args":
            refused = every_name
            fix = "There it could become a command. Use a `script`, which gets it as a variable."
        else:
            refused = set() if "while" in path else in_loop
            fix = "The loop gives it a value only later."
            for problem in parameters.problems(text):
                yield parameter_finding(settings, problem, *path)
        for name in sorted(_late_names_in(text, draft) & refused):
            yield settings.finding(f"`{path[0]}` cannot use ${{{name}}}. {fix}", *path)
        try:
            if path in (("when",), ("loop", "while")):
                Condition(text)
        except DwdepsError as error:
            yield settings.finding(f"{path[-1]}: {error.message}", *path)
    if after_pass and _late_names_in(draft.sql or "", draft) & after_pass:
        yield settings.finding("Only `while` can use ${result}, after each pass.", "loop")


def _late_names_in(text: str, draft: NodeDraft) -> set[str]:
    """Also those that it uses by way of `parameters`."""
    assigned = dict(draft.settings.parse_options.parameters.values)
    texts = [text, *(assigned[name] for name in used_names([text], draft.settings))]
    return set().union(*map(names_in, texts))
