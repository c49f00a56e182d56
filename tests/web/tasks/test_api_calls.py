"""What a first try asks of Airflow's execution API. A night of short jobs feels each call."""

import json

from airflow.sdk.execution_time.supervisor import InProcessSupervisorComms

from tests.web.tasks.test_slices import DAILY, DAY_OF, Warehouse, one_day_of

SOURCES = {"calls_a": "source", "calls_b": "half", "calls_c": "late"}
ONE_DAY = " UNION ALL ".join(map(DAY_OF, SOURCES.values()))
TWO_DAYS = ONE_DAY.replace("ds =", "ds BETWEEN '${yyyymmdd-1}' AND")
PROJECT = {
    "dwdeps.yml": "dialect: duckdb\nconn_id: calls\nstart_date: 2025-03-10\nexternal: [raw]",
    **{f"{name}/workflow.yml": DAILY for name in (*SOURCES, "calls")},
    **{f"{name}/{t}.sql": one_day_of(t, DAY_OF("raw")) for name, t in SOURCES.items()},
    "calls_a/stg.sql": f"CREATE OR REPLACE TABLE stg AS {DAY_OF('raw')}",
    "calls/fact.sql": one_day_of("fact", ONE_DAY),
    "calls/twice.sql": one_day_of("twice", TWO_DAYS),
    "calls/added.sql": f"INSERT INTO added {ONE_DAY}",
    "calls/joined.sql": one_day_of("joined", "SELECT ds, n FROM stg"),
}
MOST_CALLS = {
    "calls.fact": 10,
    "calls.twice": 10,
    "calls.added": 18,
    "calls.joined": 8,
}


def test_no_call_is_made_twice(site, tmp_path, monkeypatch):
    def count(comms, msg):
        if type(msg).__name__.endswith(("XCom", "Variable", "TaskStates", "Count", "Dag", "Run")):
            sent.append(msg)
        return send(comms, msg)

    file, sent, send = str(tmp_path / "house.duckdb"), [], InProcessSupervisorComms.send
    monkeypatch.setenv("AIRFLOW_CONN_CALLS", json.dumps({"conn_type": "duckdb", "host": file}))
    monkeypatch.setattr(InProcessSupervisorComms, "send", count)
    (tmp_path / "project").mkdir()
    with site.running("calls", tmp_path / "project", PROJECT) as dags:
        house = Warehouse(site, dags, file)
        for day in (10, 11):
            for name, table in SOURCES.items():
                sent.clear()
                assert house.run(f"{name}.{table}", day) is None
                assert len(sent) == 1
            assert house.run("calls_a.stg", day) is None
        for node, most in MOST_CALLS.items():
            sent.clear()
            assert house.run(node, 11) is None
            assert len(sent) <= most, sent
