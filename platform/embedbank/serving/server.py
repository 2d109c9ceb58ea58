"""The processes of `embedbank serve`.

Only this module changes settings of the whole process, and only that command may call it. To embed the API in another
program, use `app.create_app`, which changes none.
"""

import gc
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from embedbank.serving.limits import Limits
from embedbank.store import Store

_SETTINGS = "EMBEDBANK_WORKER_SETTINGS"
"""uvicorn starts a worker from an import path alone, so its settings travel in the environment."""


def serve(root: Path, *, host: str, port: int, workers: int, limits: Limits, access_log: bool = False) -> None:
    """Serve the store at `root` until interrupted. Workers map the same files, so vectors are in memory once."""
    os.environ[_SETTINGS] = json.dumps({"root": str(root), "limits": asdict(limits)})
    uvicorn.run(
        f"{__name__}:worker",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        access_log=access_log,
        ws="none",
        proxy_headers=access_log,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=10,
        timeout_worker_healthcheck=60,
    )


def worker() -> ASGIApp:
    """Set up a worker process, and return its application."""
    from embedbank.serving.app import create_app

    settings = json.loads(os.environ[_SETTINGS])
    sys.setswitchinterval(0.0005)  # How long a search or prediction that is running Python can hold a lookup up.
    return create_app(Store(settings["root"]), Limits(**settings["limits"]), _shorten_gc_pauses)


def _shorten_gc_pauses() -> None:
    """Collect often, and skip the libraries' objects. Otherwise a collection stalls a request for 40 ms."""
    gc.freeze()
    gc.set_threshold(700)
