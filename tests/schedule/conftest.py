from types import SimpleNamespace

import pytest

from airflow_dwdeps.schedule import cron, matching


def _forget_instances():
    for module in (cron, matching):
        for value in vars(module).values():
            if hasattr(value, "cache_clear"):
                value.cache_clear()


@pytest.fixture
def under_airflow(monkeypatch, tmp_path):
    """Return a function that chooses whose rule for clock changes applies: "3.3" or "3.4"."""

    def choose(version):
        installed = tmp_path / "__init__.py"
        installed.write_text(f'__version__ = "{version}.0"')
        monkeypatch.setattr(cron, "find_spec", lambda name: SimpleNamespace(origin=installed))
        _forget_instances()

    yield choose
    _forget_instances()
