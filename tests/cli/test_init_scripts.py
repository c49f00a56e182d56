"""`init` on shell and Python scripts."""

import pytest
import yaml

from airflow_dwdeps.project.files.parallel import FILES_PER_WORKER
from airflow_dwdeps.project.loader import load_project

YESTERDAY = 'day=$1\nif [ -z "$1" ]; then day=$(date -d "-1 day" +%F); fi\n'
LOAD = "insert overwrite table {} partition (dt='{day}') select * from {} where dt = '{day}'"
SEND = f'hive -e "{LOAD.format("b", "a", day="$day")}"'
EXECUTE = f'spark.sql(f"{LOAD.format("b", "a", day="{day}")}")'
DATES = "import argparse, os, sys\nfrom datetime import date, datetime, timedelta\n"


def job(target, source):
    return f'{YESTERDAY}hive -e "{LOAD.format(target, source, day="$day")}"'


@pytest.mark.parametrize(
    ("name", "text", "parameters"),
    [
        ("job.sh", YESTERDAY + SEND, {1: "${yyyy-mm-dd}"}),
        ("job.sh", "day=${1:-`date -d yesterday +%Y%m%d`}\n" + SEND, {1: "${yyyymmdd}"}),
        ("job.sh", "day=${RUN_ON:-$(date +%Y/%m/%d)}\n" + SEND, {"RUN_ON": "$[yyyy/mm/dd]"}),
        ("job.sh", "# Usage: job.sh 20260131\nday=$1\n" + SEND, {1: "${yyyymmdd}"}),
        (
            "job.sh",
            YESTERDAY.replace("$1", "$2") + f'case $1 in b) {SEND};; "all") {SEND};; esac',
            {1: "all", 2: "${yyyy-mm-dd}"},
        ),
        (
            "job.sh",
            "region=$1\n" + YESTERDAY.replace("$1", "$2") + SEND,
            {1: "${region}", 2: "${yyyy-mm-dd}"},
        ),
        (
            "job.sh",
            "day=$(date -d '1 day ago' +%F)\n"
            f"while getopts d: o; do case $o in d) day=$OPTARG;; esac; done\n{SEND}",
            {1: "-d", 2: "${yyyy-mm-dd}"},
        ),
        (
            "job.sh",
            "day=$(date -d '1 day ago' +%F)\n"
            f"while [ $# -gt 0 ]; do case $1 in --on) day=$2; shift 2;; esac; done\n{SEND}",
            {1: "--on", 2: "${yyyy-mm-dd}"},
        ),
        (
            "job.py",
            f"{DATES}day = sys.argv[1] if sys.argv[1:] else str(date.today() - timedelta(1))\n"
            + EXECUTE,
            {1: "${yyyy-mm-dd}"},
        ),
        (
            "job.py",
            f"{DATES}try:\n    on = datetime.strptime(sys.argv[1], '%Y%m%d')\n"
            "except IndexError:\n    on = datetime.now() - timedelta(days=1)\n"
            f"day = on.strftime('%Y-%m-%d')\n{EXECUTE}",
            {1: "${yyyymmdd}"},
        ),
        (
            "job.py",
            f"{DATES}p = argparse.ArgumentParser()\n"
            "p.add_argument('--on', default=(date.today() - timedelta(1)).strftime('%Y%m%d'))\n"
            f"day = p.parse_args().on\n{EXECUTE}",
            {1: "--on", 2: "${yyyymmdd}"},
        ),
        ("job.sh", SEND.replace("$day", "$1"), {1: "${yyyy-mm-dd}"}),
        ("job.py", f"day = args['bizdate']\n{EXECUTE}", {"bizdate": "${yyyymmdd}"}),
    ],
)
def test_a_script_gets_its_date_in_the_form_that_it_expects(init, folder, name, text, parameters):
    init({f"dw/{name}": text})
    assert yaml.safe_load(folder.read("dw/job.yml")) == {"script": name, "parameters": parameters}
    [write] = load_project("shop").nodes["dw.job"].writes
    assert (write.kind.value, bool(write.period)) == ("slice", True)


def test_a_folder_of_scripts_becomes_nodes_without_the_script_that_runs_them_all(init, edges):
    result = init(
        {
            "dw/dwd.sh": job("dwd", "ods"),
            "dw/dws.sh": job("dws", "dwd"),
            "dw/all.sh": "./dwd.sh $1\nsh dws.sh $1",
            "dw/history.sh": 'for i in 1 2 3; do bash dwd.sh $(date -d "-$i day" +%F); done',
            "dw/create.sh": 'hive -e "create table if not exists dwd (n int)"',
        }
    )
    assert (result.code, edges()) == (0, {("dw.dwd", "dw.dws")})
    assert (result.settings["dialect"], result.settings["external"]) == ("hive", ["ods"])
    assert result.settings["ignore"] == ["dw/all.sh", "dw/create.sh", "dw/history.sh"]


def test_a_wrapper_and_the_file_that_it_runs_are_one_node(init, dwdeps, folder, edges):
    report = LOAD.format("ads", "dws", day="{sys.argv[1]}")
    result = init(
        {
            "bin/run.sh": 'hive --hivevar day="$2" -f "$1"',
            "bin/dwd.sh": YESTERDAY + "bin/run.sh sql/dwd.sql $day",
            "sql/dwd.sql": LOAD.format("dwd", "ods", day="${day}"),
            "dw/dws.sh": YESTERDAY + "hive -d day=$day -f $(dirname $0)/dws.sql",
            "dw/dws.sql": LOAD.format("dws", "dwd", day="${day}"),
            "dw/ads.sh": YESTERDAY + "spark-submit --master yarn $HOME/dw/report.py $day",
            "dw/report.py": f'import sys\nspark.sql(f"{report}")',
        }
    )
    assert edges() == {("bin.dwd", "dw.dws"), ("dw.dws", "dw.ads")}
    assert dwdeps("check", "shop", "--json").json["findings"] == []
    assert result.settings["ignore"] == ["sql/dwd.sql"]
    assert yaml.safe_load(folder.read("bin/dwd.yml"))["args"] == {"cwd": ".."}


def test_plain_sql_files_stay_nodes_where_a_script_only_runs_them_in_turn(init, edges):
    files = {f"dw/{t}.sql": f"UPDATE {t} SET n = 1 FROM {s}" for t, s in ("ba", "cb", "dc")}
    result = init({**files, "all.sh": "".join(f"psql -f {file}\n" for file in files)})
    assert edges() == {("dw.b", "dw.c"), ("dw.c", "dw.d")}
    assert result.settings["ignore"] == ["/all.sh"]


def test_a_script_waits_for_the_import_whose_files_it_loads(init, edges):
    load = "hive -e \"load data inpath '/in/$day' overwrite into table ods partition (dt='$day')\""
    fetch = "sqoop import --query x --target-dir /in/$day"
    init({"dw/fetch.sh": YESTERDAY + fetch, "dw/ods.sh": YESTERDAY + load})
    assert edges() == {("dw.fetch", "dw.ods")}


def test_an_argument_in_the_sql_is_never_left_empty(init, dwdeps, folder):
    init({"dw/job.sh": "lastday=$1\n" + SEND.replace("$day", "$lastday")})
    assert yaml.safe_load(folder.read("dw/job.yml"))["parameters"] == {1: "${lastday}"}
    findings = dwdeps("check", "shop", "--json").json["findings"]
    assert [each["code"] for each in findings] == ["unknown-parameter"]


def test_a_script_for_many_days_is_no_node_though_its_job_needs_an_argument(init, folder):
    loop = 'for n in 1 2 3; do sh job.sh $(date -d "-$n day" +%F); done'
    script = "lastday=$1\n" + SEND.replace("$day", "$lastday")
    assert init({"dw/job.sh": script, "dw/days.sh": loop}).settings["ignore"] == ["dw/days.sh"]
    assert list(load_project("shop").nodes) == ["dw.job"]


def test_comments_in_another_encoding_lose_no_edge(init, dwdeps, edges):
    sql = "-- 订单\n" + LOAD.format("dwd", "ods", day="${day}")
    init(
        {
            "dw/dwd.sh": YESTERDAY + "hive -d day=$day -f dwd.sql",
            "dw/dwd.sql": sql.encode("gbk"),
            "dw/dws.sh": ("# 汇总\n" + job("dws", "dwd")).encode("gbk"),
            "dw/ads.sh": job("ads", "dws"),
        }
    )
    assert edges() == {("dw.dwd", "dw.dws"), ("dw.dws", "dw.ads")}
    findings = dwdeps("check", "shop", "--json").json["findings"]
    assert [(each["file"], each["code"]) for each in findings] == [("dw/dws.yml", "config-error")]


def test_scripts_give_the_same_project_on_several_cores(init, folder, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    count = 2 * FILES_PER_WORKER + 1
    files = {
        f"w/t{n}.sh": f". /opt/env.sh\n{job(f't{n + 1}_$db', f't{n}_$db')}" for n in range(count)
    }
    assert init(files | {"lib/env.sh": "db=a\n"}).code == 0
    for db in ("a", "b"):
        folder.write({"lib/env.sh": f"db={db}\n"})
        project = load_project(folder.path, jobs=2)
        assert project == load_project(folder.path, use_cache=False)
        assert [each.name for each in project.nodes["w.t7"].inputs] == [f"shop.t7_{db}"]
