"""The text of the dwdeps.yml that `init` writes."""

from __future__ import annotations

from datetime import datetime

from airflow_dwdeps.authoring.adopting.adoption import Adoption, Choices
from airflow_dwdeps.authoring.adopting.sql_files import SqlFileReader
from airflow_dwdeps.authoring.editing.yaml_text import scalar
from airflow_dwdeps.project.files.field_types import VERSION
from airflow_dwdeps.schedule.zones import zone


def project_file(reader: SqlFileReader, choices: Choices, done: Adoption) -> str:
    settings = {
        "project": reader.namespace.project,
        "database": reader.namespace.database,
        "schema": reader.namespace.schema,
        "dialect": reader.dialect,
        "encoding": None if reader.encoding == "utf-8" else reader.encoding,
        "conn_id": choices.conn_id,
        "timezone": choices.timezone,
    }
    lines = [
        f"version: {VERSION}",
        *(f"{key}: {scalar(value)}" for key, value in settings.items() if value),
        f"start_date: {datetime.now(zone(choices.timezone)).date()}",
        "catchup: false",
    ]
    if len(done.extensions) > 1:
        lines.append(f"extensions: [{', '.join(done.extensions)}]")
    if done.aliases:
        lines += [
            "",
            "# Review: each of these is taken for another name of the same project.",
            "aliases:",
        ]
        lines += [f"  {scalar(alias)}: {scalar(name)}" for alias, name in done.aliases.items()]
    if reader.temp_prefixes:
        lines.append(f"temp_prefixes: [{', '.join(map(scalar, reader.temp_prefixes))}]")
    if done.unassigned:
        lines += [
            "",
            "# Give each a value, such as $[yyyy-mm-dd-1] for yesterday.",
            "# parameters:",
        ]
        lines += [f"#   {scalar(name)}:" for name in done.unassigned]
    sections = (
        (
            "external",
            done.external,
            "Review: no file writes these tables, so nothing waits for them.",
        ),
        (
            "shared_outputs",
            done.shared,
            "Review: the files that write one of these run in any order until they are linked.",
        ),
        (
            "definitions",
            done.definitions,
            "Review: these files never run, but are read for their views, routines and keys.",
        ),
        ("ignore", done.ignored, "Review: these files never run."),
    )
    for key, items, note in sections:
        entries = [f"  - {scalar(name)}  # {remark}" for name, remark in items.items()]
        if key == "external" and done.maybe_external:
            entries.append(
                "  # A file of this folder may write these. Uncomment those from outside."
            )
            entries += [f"  # - {entry}  # {why}" for entry, why in done.maybe_external.items()]
        if entries:
            lines += ["", f"# {note}", f"{key}:", *entries]
    return "\n".join(lines) + "\n"
