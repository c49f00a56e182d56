"""What the real drivers make of a file's calls, without a scheduler."""

import json
from contextlib import nullcontext

import pytest
from airflow.providers.postgres.hooks import postgres as provider
from airflow.sdk.exceptions import AirflowException

from airflow_dwdeps.errors import DwdepsError
from tests.runtime.conftest import Node

pytestmark = pytest.mark.long


@pytest.mark.parametrize("dialect", ["postgres", "hologres"])
@pytest.mark.parametrize(
    ("first", "second", "values"),
    [("%s", "%s", "[\"it's\", '${bizdate}']"), ("%(a)s", "%(b)s", "{a: it's, b: '${bizdate}'}")],
    ids=["by position", "by name"],
)
def test_values_are_bound_in_several_statements(
    postgres, monkeypatch, tmp_path, dialect, first, second, values
):
    assert provider.USE_PSYCOPG3
    monkeypatch.setenv("AIRFLOW_CONN_DW", postgres.url("postgres"))
    sql = f"""
        CREATE TEMP TABLE bound AS SELECT {first}::text AS a;
        INSERT INTO bound VALUES ({second});
        SELECT a, '5%%' FROM bound;
    """
    settings = f"dialect: {dialect}\nargs: {{do_xcom_push: true, parameters: {values}}}"
    rows = Node(tmp_path / "p", {"w/a.sql": sql, "w/a.yml": settings}).run()
    assert rows == [("it's", "5%"), ("20250309", "5%")]


def test_the_session_keeps_its_own_name_after_the_tag(postgres, monkeypatch, tmp_path):
    monkeypatch.setenv("AIRFLOW_CONN_DW", postgres.url("postgres") + "?application_name=nightly")
    sql = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; RESET ALL; SHOW application_name"
    files = {"w/a.sql": sql, "w/a.yml": "dialect: postgres\nargs: {do_xcom_push: true}"}
    [(name,)] = Node(tmp_path / "p", files, try_number=2).run()
    assert (name[:7], name.split()[1]) == ("dwdeps-", "nightly")


@pytest.mark.parametrize(
    ("sql", "args"),
    [
        ("BEGIN NOT ATOMIC SELECT 1; SELECT nothing; END", "{}"),
        ("SELECT 1; SELECT nothing", "{split_statements: false}"),
    ],
)
def test_a_failure_after_the_first_rows_fails_the_node(mariadb, monkeypatch, tmp_path, sql, args):
    monkeypatch.setenv("AIRFLOW_CONN_DW", json.dumps(mariadb.connection))
    with pytest.raises(DwdepsError, match="Unknown column 'nothing'") as error:
        Node(tmp_path / "p", {"w/a.sql": sql, "w/a.yml": f"dialect: mysql\nargs: {args}"}).run()
    assert "commit" not in str(error.value)


@pytest.mark.parametrize(
    ("command", "settings", "rows"),
    [
        ('psql "$1" -f load.txt', "", [(1,)]),
        ('psql "$1" < load.txt', "", [(1,)]),
        ("""bash -c 'psql "$0" -f load.txt' "$1" """, "", [(1,)]),
        ('psql "$1" -f load.txt', ", stop_on_error: false", [(1,), (3,)]),
    ],
)
def test_a_failed_statement_in_psql_fails_its_script(postgres, tmp_path, command, settings, rows):
    postgres.sql("DROP TABLE IF EXISTS by_psql; CREATE TABLE by_psql (n int)")
    files = {
        "w/a.sh": command,
        "w/a.yml": "script: a.sh\nauto_parse: false\noutputs: []\n"
        f"parameters: {{1: '{postgres.url()}'}}\nargs: {{cwd: .{settings}}}",
        "w/load.txt": "".join(f"INSERT INTO by_psql VALUES ({n});\n" for n in (1, "2 / 0", 3)),
    }
    with nullcontext() if settings else pytest.raises(AirflowException, match="exit code 3"):
        Node(tmp_path / "p", files).run()
    assert postgres.sql("SELECT n FROM by_psql ORDER BY n") == rows
