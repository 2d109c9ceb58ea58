"""Runs the cases of a suite, each in a process of its own."""

import contextlib
import multiprocessing
import os
import platform
import tempfile
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from benchmarks import page
from benchmarks.results import Figure, SuiteResult
from benchmarks.suites import load_suite

FIGURE_TIME_LIMIT = 600
"""Seconds to wait for the next figure. The slowest, the two fits on the flights, takes about four minutes."""


def run_case(suite: str, case: object, scale: float, folder: str, sender: Connection) -> None:
    """Send each figure of one case as it comes. All temporary files go to `folder`."""
    tempfile.tempdir = folder
    os.environ["TMPDIR"] = folder
    try:
        for figure in load_suite(suite).run(case, scale, Path(folder)):
            sender.send(figure)
    except Exception as error:
        traceback.print_exc()
        sender.send(f"raised {type(error).__name__}")
    sender.send(None)


def collect(receiver: Connection, figures: list[Figure]) -> str | None:
    """Print and keep the figures that a case sends. Returns what went wrong, if anything did."""
    while receiver.poll(FIGURE_TIME_LIMIT):
        try:
            message = receiver.recv()
        except EOFError:
            return "crashed"
        if not isinstance(message, Figure):
            return message
        print(page.row(message), flush=True)
        figures.append(message)
    return f"gave no figure for {FIGURE_TIME_LIMIT} s"


def stop(pid: int) -> None:
    """End a process and all that it started."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        for member in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


def run_suite(suite: str, scale: float) -> SuiteResult:
    """Each case has its own process and folder, so one that crashes or hangs costs only its own figures."""
    cores = len(os.sched_getaffinity(0))
    result = SuiteResult(f"{cores} {platform.machine()} cores with Python {platform.python_version()}")
    start = time.perf_counter()
    context = multiprocessing.get_context("spawn")
    print(f"\n## {suite}\n\n{page.HEADER}", flush=True)
    module = load_suite(suite)
    for case in module.CASES:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            receiver, sender = context.Pipe(duplex=False)
            process = context.Process(target=run_case, args=(suite, case, scale, folder, sender))
            process.start()
            sender.close()
            try:
                failure = collect(receiver, result.figures)
            finally:
                stop(process.pid)
                process.join()
        if failure:
            result.failures.append(f"the case {case} {failure}.")
            print(f"FAILED: {result.failures[-1]}", flush=True)
    if hasattr(module, "summarise") and not result.failures:
        result.figures.append(module.summarise(result.figures))
        print(page.row(result.figures[-1]))
    result.seconds = time.perf_counter() - start
    print(f"\n{suite} took {result.seconds:.0f} s.", flush=True)
    return result
