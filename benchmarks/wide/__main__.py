"""Fit the wide suite, and print each task's test loss and time beside the peers' saved ones.

The loss is RMSE or log loss. A time runs from Parquet files to test predictions, with the libraries loaded.
"""

import argparse
import json
import subprocess
import time
import warnings

import numpy as np
import pandas as pd

from benchmarks import PROJECT
from benchmarks.timing import PEERS_PYTHON, Job
from benchmarks.wide import contenders
from benchmarks.wide.tasks import PROBLEMS, SEEN, UNSEEN, load_task
from benchmarks.workloads.logs import reuse
from benchmarks.workloads.tasks import Task, loss

PEERS = ("catboost", "catboost_stopped", "autogluon")
AUTOGLUON_SECONDS = 30
"""At least as long as any of embedbank's fits."""
RESULTS = reuse().WHEELS / "wide" / "results"


def job_of(name: str, task: Task, options: dict[str, object]) -> Job:
    if name == "autogluon":
        return contenders.autogluon(task, AUTOGLUON_SECONDS)
    return (
        contenders.catboost(task, name == "catboost_stopped") if name in PEERS else contenders.embedbank(task, options)
    )


def run(name: str, tasks: list[str], options: dict[str, object]) -> None:
    """Fit the tasks, and save each result under `name`."""
    if name not in PEERS:
        for warm_up in ("diabetes", "football"):
            job_of(name, load_task(warm_up), options)()
    for task in map(load_task, tasks):
        job = job_of(name, task, options)
        start = time.perf_counter()
        cpu_start = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            predictions, classes = job()
        times = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu_start}
        (RESULTS / name).mkdir(parents=True, exist_ok=True)
        result = {"loss": loss(task.labels("test")["y"], predictions, classes), **times}
        (RESULTS / name / f"{task.name}.json").write_text(json.dumps(result))


def saved(name: str, tasks: list[str]) -> pd.DataFrame:
    files = {task: RESULTS / name / f"{task}.json" for task in tasks}
    results = {task: json.loads(file.read_text()) for task, file in files.items() if file.exists()}
    return pd.DataFrame.from_dict(results, orient="index").reindex(tasks, columns=["loss", "seconds", "cpu"])


def compare(name: str, others: list[str], tasks: list[str]) -> pd.DataFrame:
    """Our loss and time, then for each other result how much higher our loss is, in percent, and its time."""
    table = saved(name, tasks)
    for other in others:
        theirs = saved(other, tasks)
        if theirs["loss"].notna().any():
            table[f"% over {other}"] = 100 * (table["loss"] / theirs["loss"] - 1)
            table[f"{other} s"] = theirs["seconds"]
    summary = {"median": table.median(), "mean": table.mean(), "worst": table.max()}
    return pd.concat([table, pd.DataFrame(summary).T.assign(loss=np.nan)])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wide", description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of: {', '.join(PROBLEMS)} (default: the seen ones)")
    parser.add_argument("--unseen", action="store_true", help="the unseen third, to report a finished change")
    parser.add_argument("--name", default="embedbank", help=f"to save results under; or a peer: {', '.join(PEERS)}")
    parser.add_argument("--options", type=json.loads, default={}, help="options of fit, as JSON")
    parser.add_argument("--against", nargs="*", default=[], help="other saved results to compare with")
    parser.add_argument("--show", action="store_true", help="fit nothing, and print the saved results")
    parser.add_argument("--here", action="store_true", help="run a peer in this Python, and not in the peers' own")
    options = parser.parse_args()
    tasks = options.tasks or (UNSEEN if options.unseen else SEEN)
    if options.name in PEERS and not options.here and not options.show:
        command = [PEERS_PYTHON, "-m", "benchmarks.wide", "--here", "--name", options.name, *tasks]
        subprocess.run(command, cwd=PROJECT, check=True)
        return
    if not options.show:
        run(options.name, tasks, options.options)
    others = [*options.against, *(peer for peer in PEERS if peer != options.name)]
    print(compare(options.name, others, tasks).to_string(na_rep="", float_format="{:.4g}".format))


if __name__ == "__main__":
    main()
