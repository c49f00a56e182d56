"""Keep every test away from the Airflow and the cache of whoever runs it."""

import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith("AIRFLOW")]:
    del os.environ[name]
_home = tempfile.mkdtemp(prefix="dwdeps-tests-")
atexit.register(shutil.rmtree, _home, ignore_errors=True)
os.environ.pop("DWDEPS_CACHE_DIR", None)
# Or what a command writes to stderr would depend on the speed of the machine.
os.environ["DWDEPS_NO_PROGRESS"] = "1"
if os.environ.get("DWDEPS_TEST_METADATA_URL", "").startswith("mysql"):
    # Airflow chooses its columns' types when it is imported, and MySQL needs other ones.
    os.environ["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = os.environ["DWDEPS_TEST_METADATA_URL"]
os.environ.update(
    AIRFLOW_HOME=_home, XDG_CACHE_HOME=f"{_home}/cache", AIRFLOW__CORE__LOAD_EXAMPLES="False"
)
