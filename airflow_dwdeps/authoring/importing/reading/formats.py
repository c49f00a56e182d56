"""Finding the files that describe nodes, by their content, and reading them."""

from __future__ import annotations

import json
import posixpath
import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from airflow_dwdeps.authoring.importing.export import Export
from airflow_dwdeps.authoring.importing.node_types import Family, family_of
from airflow_dwdeps.authoring.importing.reading.files import (
    EXPORT_AGAIN,
    EXPORT_LESS,
    ExportFiles,
    open_export,
)
from airflow_dwdeps.authoring.importing.reading.flowspec import read_flowspec
from airflow_dwdeps.authoring.importing.reading.flowspec_document import (
    SPEC_NAME,
    FlowSpecDocument,
    spec_in,
)
from airflow_dwdeps.authoring.importing.reading.migration_xml import parse_xml, read_migration_xml
from airflow_dwdeps.authoring.importing.reading.values import json_mapping, listed, mapping, text
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.lineage.files import MAX_BYTES
from airflow_dwdeps.progress import step
from airflow_dwdeps.project.files.discovery import YAML_ENDINGS
from airflow_dwdeps.project.files.yaml_reader import read_yaml

MAX_NODES = 50_000
_XML_NAMES = ("workflow.xml", "project.xml")
_XML_ROOT = re.compile(rb"<(?:!DOCTYPE\s+)?(?:Workflow|Project)\b")
_JSON_START = re.compile(rb"(?:\[\s*)?\{")
_JSON_SPEC = re.compile(rb'"spec"\s*:|"kind"\s*:\s*"\w*(?:Workflow|Node)"')
_YAML_SPEC = re.compile(rb"(?m)^kind: *\W?\w*(?:Workflow|Node)\b")


@step("reading the export")
def read_export(source: Path) -> Export:
    """Read a zip, a folder or one file. Raises DwdepsError for one that is damaged or too large."""
    export = Export()
    try:
        with open_export(source) as files:
            documents, xml_roots = _parse_all(files)
            _require_specs(files, documents)
            read_flowspec(documents, export)
            read_migration_xml(files, xml_roots, export)
        everyone = [each for node in export.nodes for each in node.with_inner()]
    except RecursionError:
        raise DwdepsError("It is nested too deeply", EXPORT_AGAIN, file=str(source)) from None
    if not everyone:
        fix = (
            "Name a Data Studio package or FlowSpec file, or an export of the Migration Assistant."
        )
        raise DwdepsError("No DataWorks node was found in it", fix, file=str(source))
    if len(everyone) > MAX_NODES:
        raise DwdepsError(f"It has more than {MAX_NODES:,} nodes", EXPORT_LESS, file=str(source))
    for node in everyone:
        if len(node.code) > MAX_BYTES:
            cause = f"The code of {node.name} is larger than {MAX_BYTES // 1_000_000} MB"
            raise DwdepsError(cause, "Split that node. Nothing was written.", file=str(source))
        if node.type.upper().startswith("EMR_"):
            node.code = _emr_code(node.code)
    return export


def _parse_all(files: ExportFiles) -> tuple[list[FlowSpecDocument], dict[str, Element]]:
    documents, xml_roots = [], {}
    for path in files:
        start = files.start_of(path).removeprefix(b"\xef\xbb\xbf").lstrip()
        try:
            is_xml = start.startswith(b"<") and _XML_ROOT.search(start)
            if is_xml or posixpath.basename(path) in _XML_NAMES:
                xml_roots[path] = parse_xml(files.read(path))
            else:
                documents += [FlowSpecDocument(files, path, e) for e in _specs(files, path, start)]
        except DwdepsError as error:
            if error.file:
                raise
            raise files.refusal(path, error.cause, error.fix, error.line) from None
    return documents, xml_roots


def _specs(files: ExportFiles, path: str, start: bytes) -> list[Any]:
    """Return the FlowSpec objects in a file, which are none if it is code or something else."""
    must_be_spec = SPEC_NAME.search(path) is not None
    content: object = None
    if _JSON_START.match(start) or path.lower().endswith(".json"):
        data = files.read(path)
        try:
            content = json.loads(data)
        except ValueError as error:
            # The JSON of a sync node is code, and need not be valid until it is filled in.
            if must_be_spec or path == files.only or _JSON_SPEC.search(data):
                cause = f"The JSON is damaged: {getattr(error, 'msg', 'it is not UTF-8 text')}"
                raise DwdepsError(
                    cause, EXPORT_AGAIN, line=getattr(error, "lineno", None)
                ) from None
    elif path.lower().endswith(YAML_ENDINGS) or path == files.only:
        data = files.read(path)
        content = read_yaml(data)[0] if _YAML_SPEC.search(data) else None
    specs = [each for each in listed(content) if spec_in(each)]
    if must_be_spec and not specs:
        raise DwdepsError("The file holds no `spec`", EXPORT_AGAIN)
    return specs


def _require_specs(files: ExportFiles, documents: list[FlowSpecDocument]) -> None:
    """Refuse a package that has a node's folder but not its spec: its edges would be lost."""
    described = {document.folder for document in documents}
    for folder, node_type in files.marked_types.items():
        if folder not in described and family_of(node_type) is not Family.OTHER:
            raise files.refusal(folder, f"This {node_type} node has no .schedule.json file")


def _emr_code(code: bytes) -> bytes:
    """Take an EMR node's code out of the description of its job, if it is in one."""
    arguments = listed(mapping(json_mapping(code), "properties").get("arguments"))
    return str(arguments[0]).encode(errors="replace") if arguments and text(arguments[0]) else code
