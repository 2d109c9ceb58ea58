import importlib.util
import shutil

import pytest

import embedbank as eb
from embedbank import engines
from tests.operations.scripts import run_script


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs embedbank[ray]")
@pytest.mark.skipif(not shutil.which("ip"), reason="needs the ip command (apt-get install iproute2)")
def test_ray_gives_the_local_output_though_workers_are_killed():
    found = run_script("ray_cluster", "--quick", unshare=["--net", "--pid", "--mount-proc", "--kill-child"])
    assert found == {"nodes": 2, "survived": ["killed-fitting", "killed-joining", "killed-predicting"]}


def test_an_unknown_engine():
    with pytest.raises(eb.InputError, match="engine must be one of local, ray"):
        engines.run_tasks(abs, [1], "spark")
