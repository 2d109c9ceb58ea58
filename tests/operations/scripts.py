"""Running a script of this folder, if need be with mounts or a network of its own."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def run_script(name, *arguments, unshare=()):
    """The JSON on the script's last line."""
    prefix = ["unshare", "--map-root-user", *unshare] if unshare else []
    if unshare and (not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode):
        pytest.skip("needs Linux namespaces (unshare)")
    command = [*prefix, sys.executable, "-m", f"tests.operations.{name}", *map(str, arguments)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]
    return json.loads(done.stdout.splitlines()[-1])
