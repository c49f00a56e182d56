"""Recording what each statement does to a table, to find a whole file's inputs and outputs."""

from __future__ import annotations

import re
from collections.abc import Container
from dataclasses import dataclass, field
from functools import lru_cache

from airflow_dwdeps.lineage.dates import Dates
from airflow_dwdeps.lineage.dialects import MYSQL_LIKE, SPARK_LIKE, TSQL_LIKE
from airflow_dwdeps.lineage.jinja.tags import reveal
from airflow_dwdeps.lineage.names import Namespace, unquote
from airflow_dwdeps.lineage.row_changes import Action, Step, fixed_values
from airflow_dwdeps.lineage.session_names import SessionNames
from airflow_dwdeps.lineage.syntax.tokens import SqlError, Token, Tokens

_VARIABLE = r"@\w+$"
_SPARK_FORMAT = r"(?:parquet|csv|json|orc|text|avro|delta|binaryfile)\.`"
_FILE_ENDING = r"\.(?:csv|tsv|parquet|json|jsonl|ndjson|gz|zst|xlsx)"
# These name a table if there is one, such as `json` in the schema `raw`, and otherwise a file.
_TABLE_OR_FILE = {
    "duckdb": rf".*{_FILE_ENDING}$",
    **dict.fromkeys(SPARK_LIKE, _SPARK_FORMAT),
}
# Names that can follow FROM but are not lasting tables: variables, session tables, files and DUAL.
_NO_TABLES = {
    "odps": f"{_VARIABLE}|`?dual`?$",
    "redshift": r"#\w",
    "duckdb": rf'temp\.|"[^"]*/|"[^"]*{_FILE_ENDING}"$',
    **dict.fromkeys(TSQL_LIKE, rf"{_VARIABLE}|##?\w"),
    **dict.fromkeys(MYSQL_LIKE | {"oracle", "snowflake", "exasol"}, "dual$"),
    **dict.fromkeys(
        SPARK_LIKE,
        rf"{_SPARK_FORMAT}(?!\w+`)|(?:\w+\.)?`[^`$]*/",
    ),
}


@dataclass(frozen=True, slots=True)
class TableUse:
    """Where a table is first read or written, and how it is spelt there."""

    written: str
    offset: int


@dataclass(frozen=True, slots=True)
class StatementUses:
    """One statement, with the tables that it changes."""

    tokens: Tokens
    # By the offset of each table's name: its completed name, and the name as written.
    targets: dict[int, tuple[str, str]] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)


@lru_cache(maxsize=1024)
def _spelling(written: str) -> str:
    return unquote(reveal(written))


def name_of(token: Token) -> str:
    name = _spelling(token.text)
    if not name.strip("."):
        raise SqlError("A table's name is empty", token.start)
    return name


class TableUses:
    """The tables that a script has read and written so far, by completed name.

    Order matters: a table that the script creates is not an input of later statements, nor an
    output if the script drops it again. `reads_or_files` are reads of names that might be
    files instead. `unseen` holds the offsets of calls and parameters that may use more tables.
    `further_meanings` has, for a table that is only ever named through a search path, the names
    that the engine tries next.
    """

    def __init__(self, dialect: str, namespace: Namespace, dates: Dates | None = None) -> None:
        self.dates = dates or Dates()
        self.reads: dict[str, TableUse] = {}
        self.reads_or_files: dict[str, TableUse] = {}
        self.writes: dict[str, TableUse] = {}
        # For each of those: the name by which a new session finds it.
        self.qualified: dict[str, str] = {}
        # By name and offset: the reads of rows that may be older than this script. The table that
        # a DELETE, UPDATE or MERGE changes is not among them.
        self.queried: dict[str, dict[int, TableUse]] = {}
        self.unseen: list[int] = []
        self.further_meanings: dict[str, list[str]] = {}
        self.names = SessionNames(dialect, namespace)
        # The routines that the script does not define: completed name, name and arguments.
        self.calls: list[tuple[str, Token, Tokens]] = []
        self.keeps_calls = False
        self._steps: list[Step] = []
        self.statements: list[StatementUses] = []
        # The offsets of routines' definitions, whose statements run only when they are called.
        self.routine_bodies: list[range] = []
        self._no_table = re.compile(_NO_TABLES.get(dialect, "(?!)"), re.IGNORECASE).match
        self._may_be_file = re.compile(_TABLE_OR_FILE.get(dialect, "(?!)"), re.IGNORECASE).match
        self._met: set[str] = set()
        self._created: set[str] = set()
        # Those of them that were created only IF NOT EXISTS.
        self._may_be_old: set[str] = set()
        # The tables that cannot exist at this point, so that a search path passes over them.
        self._absent: set[str] = set()
        # The offsets of the names that statements write to.
        self._targets: set[int] = set()

    def start_statement(self, tokens: Tokens) -> None:
        self.statements.append(StatementUses(tokens))

    def read(self, token: Token) -> None:
        if not (name := self._permanent_name(token, skipping=self._absent)):
            return
        use = TableUse(name_of(token), token.start)
        self._steps.append(Step(Action.READ, name, use.written, use.offset))
        if name not in self._created:
            reads = self.reads_or_files if self._may_be_file(token.text) else self.reads
            reads.setdefault(name, use)
        is_new = name in self._created and name not in self._may_be_old
        if not is_new and token.start not in self._targets:
            self.queried.setdefault(name, {})[token.start] = use

    def complete(self, token: Token) -> str:
        """Return the full name that a view or routine of this name has here."""
        return self.names.meanings(name_of(token))[0]

    def has_met(self, token: Token) -> bool:
        """Tell whether this name was recorded, or was left out on purpose."""
        is_in_routine = any(token.start in body for body in self.routine_bodies)
        return (
            is_in_routine or bool(self._no_table(token.text)) or _spelling(token.text) in self._met
        )

    def set_aside(self, token: Token) -> None:
        self._met.add(name_of(token))

    def probe(self, token: Token) -> None:
        """Record an input that is asked for its partitions and not its rows, as by MAX_PT."""
        if (name := self._permanent_name(token)) and name not in self._created:
            self.reads.setdefault(name, TableUse(name_of(token), token.start))

    def expect_new(self, token: Token) -> None:
        """Note the table of a CREATE before its query is read, which cannot mean that table."""
        self._absent.add(self.names.meanings(name_of(token))[0])

    @property
    def steps(self) -> list[Step]:
        """What was done to each table's rows, in order. The target of a DELETE is not a read."""
        return [
            step
            for step in self._steps
            if step.action is not Action.READ or step.offset not in self._targets
        ]

    def note(self, action: Action, token: Token, partition: str = "") -> None:
        """Record a step that by itself makes the table neither an input nor an output."""
        name = name_of(token) if action is Action.DROP_DATABASE else self._permanent_name(token)
        if name:
            self._steps.append(Step(action, name, name_of(token), token.start, partition))
            if self.statements and action is not Action.DROP_DATABASE:
                self.statements[-1].steps.append(self._steps[-1])
                self.statements[-1].targets[token.start] = name, name_of(token)

    def insert(self, token: Token, partition: Token | None, *, overwrite: bool) -> None:
        """Record an INSERT or LOAD. `partition` is what follows PARTITION, if that is there."""
        values = fixed_values(partition) if partition else ""
        if values is None:
            self.note(Action.FILL_OWN_PARTITION, token)
        elif overwrite and partition:
            self.note(Action.OVERWRITE_PARTITIONS, token, values)
        elif overwrite:
            self.replace(token)
        else:
            self.note(Action.FILL, token)

    def replace(self, token: Token) -> None:
        self.note(Action.EMPTY, token)
        self.note(Action.FILL, token)

    def write(self, token: Token, action: Action | None = Action.FILL) -> None:
        if action:
            self.note(action, token)
        if name := self._permanent_name(token):
            self.writes.setdefault(name, TableUse(name_of(token), token.start))
            self.qualified.setdefault(name, self.names.qualified(name_of(token)))
            self._targets.add(token.start)
            if self.statements:
                self.statements[-1].targets[token.start] = name, name_of(token)
            self.queried.get(name, {}).pop(token.start, None)

    def create(
        self,
        token: Token,
        *,
        temporary: bool = False,
        is_view: bool = False,
        if_absent: bool = False,
        action: Action | None = Action.FILL,
    ) -> None:
        if temporary:
            self.set_aside(token)
            self.names.add_temporary(name_of(token), is_view=is_view)
            return
        if self._permanent_name(token):
            # A new table goes to the first schema of a search path.
            name = self.names.meanings(name_of(token))[0]
            self._absent.discard(name)
            self._created.add(name)
            if if_absent:
                self._may_be_old.add(name)
            self.write(token, action)

    def drop(self, token: Token) -> None:
        name = self._permanent_name(token)
        if name is None:
            self.names.drop_temporary(name_of(token))
            return
        self._absent.add(name)
        if name in self._created:
            self._created.remove(name)
            del self.writes[name]

    def rename(self, old: Token, new: Token) -> None:
        """Record a write of the new name, and a read of the old unless this script made it."""
        name = self._permanent_name(old)
        self.read(old)
        self.drop(old)
        self.writes.pop(name or "", None)
        self.create(new, temporary=name is None, action=None)
        self.replace(new)

    def _permanent_name(self, token: Token, skipping: Container[str] = ()) -> str | None:
        """Return the completed name, or None for a variable, a file or a temporary table."""
        written = name_of(token)
        self._met.add(written)
        if self.names.is_temporary(written) or self._no_table(token.text):
            return None
        meanings = self.names.meanings(written)
        if len(meanings) > 1:
            made = [name for name in meanings if name in self._created]
            meanings = made[:1] or [name for name in meanings if name not in skipping] or meanings
        name, *further = meanings
        if self.further_meanings.get(name) != []:
            self.further_meanings[name] = further
        return name
