"""Record each request to Airflow's execution API, the triggerer's in-process ones too."""

import os
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

# Airflow 3.4 sends them with httpx2.
httpx = import_module("httpx2" if find_spec("httpx2") else "httpx")
_send = httpx.Client.send


def _recorded(self: Any, request: Any, **options: Any) -> Any:
    with Path(os.environ["REQUEST_LOG"]).open("a") as log:
        log.write(f"{time.time()} {request.method} {request.url.path}\n")
    return _send(self, request, **options)


httpx.Client.send = _recorded
