"""A generated project on disk, and measuring work on it in new processes."""

from __future__ import annotations

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from subprocess import PIPE
from typing import NamedTuple

from benchmarks.shapes import realistic

PROBE = Path(__file__).with_name("probe.py")
DAG_FILE = "from airflow_dwdeps import build_dags\nbuild_dags('warehouse')\n"


class Result(NamedTuple):
    cpu: float
    # In MiB.
    peak: float
    tasks: int


@cache
def _probe(*arguments: str) -> subprocess.Popen[str]:
    """Start the process that forks the jobs. It ends with this one, which closes its input."""
    home = tempfile.mkdtemp(prefix="dwdeps-bench-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    env = {
        "AIRFLOW_HOME": home,
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "0",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "DWDEPS_NO_PROGRESS": "1",
        # An installed package has its bytecode. Here `write_bytecode` makes it.
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": os.environ.get("PYTHONPYCACHEPREFIX", f"{home}/bytecode"),
    }
    command = [sys.executable, str(PROBE), *arguments]
    return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=os.environ | env)


class Bench:
    """A folder with the project `warehouse`, its DAG file `ours.py`, and a cache of its own."""

    def __init__(self, folder: Path, write_project: Callable[[Path], None]) -> None:
        self.folder, self.project = folder, folder / "warehouse"
        write_project(self.project)
        (folder / "ours.py").write_text(DAG_FILE)

    def measure(
        self,
        *arguments: str | Path,
        repeats: int = 1,
        before: Callable[[], object] = tuple,
        starting: tuple[str, str] | None = None,
    ) -> Result:
        """Return the least of several runs of the probe, since a busy machine only ever adds.

        `starting` has the ids of a DAG and a task, if the load is the one that starts that task.
        """
        env = {"XDG_CACHE_HOME": str(self.folder / "cache")}
        if starting:
            env["_AIRFLOW_PARSING_CONTEXT_DAG_ID"] = starting[0]
            env["_AIRFLOW_PARSING_CONTEXT_TASK_ID"] = starting[1]
        job = {"arguments": list(map(str, arguments)), "cwd": str(self.folder), "env": env}
        probe = _probe() if arguments[0] == "command" else _probe("airflow")
        assert probe.stdin
        assert probe.stdout
        runs = []
        for _ in range(repeats):
            before()
            print(json.dumps(job), file=probe.stdin, flush=True)
            if not (answer := probe.stdout.readline()):
                raise SystemExit(1)
            runs.append(Result(**json.loads(answer)))
        return min(runs)._replace(peak=min(run.peak for run in runs))

    def empty_shared_cache(self) -> None:
        shutil.rmtree(self.folder / "cache", ignore_errors=True)

    def empty_caches(self) -> None:
        self.empty_shared_cache()
        shutil.rmtree(self.project / ".dwdeps", ignore_errors=True)


def write_bytecode(folder: Path) -> None:
    """Run each kind of work once on a small project, so that no measured run compiles Python."""
    bench = Bench(folder, lambda root: realistic(root, 200))
    bench.measure("wait", "ours.py")
    bench.measure("command", "check", "warehouse")


def append_comment(file: Path) -> None:
    with file.open("a") as stream:
        stream.write("-- edited\n")


def seconds(result: Result, base: Result | None = None) -> str:
    """Write a time for a table, with its ratio to another."""
    text = f"{result.cpu:.{2 if result.cpu >= 0.2 else 3}f} s"
    return f"{text}: **{result.cpu / base.cpu:.2f}**" if base else text
