import subprocess
import sys

import numpy as np


def test_small_commands_load_no_heavy_library(store, tmp_path):
    store.publish("user", [1, 2], np.eye(2), key="user_id", as_of="2024-01-01")
    (tmp_path / "usage.csv").write_text("user_id,day,minutes,plan,new\n1,2024-01-02,0.5,a,true\n2,2024-01-02,NA,b,\n")
    (tmp_path / "labels.csv").write_text("user_id,time\n1,2024-02-01\n3,2024-02-01\n")
    commands = [
        "add-features usage usage.csv --key user_id --time day --delay 1d",
        "training-set labels.csv --time time -f usage -f user --out out.csv",
    ]
    for command in commands:
        words = [sys.executable, "-X", "importtime", "-m", "embedbank", "--store", store.root, *command.split()]
        imports = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True).stderr.split()
        assert "pyarrow" in imports
        assert not {"numba", "pandas", "embedbank.models"} & set(imports)
        assert ("duckdb" in imports) == ("out.csv" in command)  # only to write text
    assert (tmp_path / "out.csv").read_text().splitlines()[
        1
    ] == '1,2024-02-01T00:00:00Z,0.5,"a",true,"[1.0,0.0]","found"'
