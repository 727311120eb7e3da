"""make gpu-check: the GPU tests, then the benchmark with its baselines, in under 8 minutes and with no network."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

from rgbt_deploy import BackendError
from rgbt_deploy.files import write_json
from rgbt_deploy.runtime.cuda.device import describe_gpu

TOTAL_SECONDS, TEST_SECONDS = 465, 210


def _run(arguments: list[str], seconds: float) -> dict[str, Any]:
    """In a process of its own, since a GPU fault ends a process's use of the GPU."""
    started, status = perf_counter(), None
    try:
        status = subprocess.run([sys.executable, "-u", "-m", *arguments], timeout=seconds, check=False).returncode
    except subprocess.TimeoutExpired:
        print(f"{arguments[0]} was stopped after {seconds:.0f} s.")
    return {"passed": status == 0, "timed_out": status is None, "seconds": perf_counter() - started}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs"), help="the folder for gpu-check.json")
    folder = parser.parse_args().output
    try:
        describe_gpu()
    except BackendError as error:
        raise SystemExit(f"gpu-check needs a GPU. {error}") from error
    figures = folder / "gpu-benchmark.json"
    figures.unlink(missing_ok=True)
    # Only these files: the others import packages that a machine with a GPU need not have.
    files = [str(path) for path in sorted(Path("tests").rglob("test_*.py")) if "mark.gpu" in path.read_text()]
    options = ["-q", "-m", "gpu and not slow", f"--junitxml={folder / 'gpu-tests.xml'}"]
    tests = _run(["pytest", *options, *files], TEST_SECONDS)
    benchmark = _run(["benchmarks.gpu", "--json", str(figures)], TOTAL_SECONDS - tests["seconds"])
    benchmark |= json.loads(figures.read_bytes()) if figures.exists() else {}
    write_json(folder / "gpu-check.json", {"version": 1, "tests": tests, "benchmark": benchmark})
    print(f"Wrote {folder / 'gpu-check.json'}")
    raise SystemExit(not (tests["passed"] and benchmark["passed"]))


if __name__ == "__main__":
    main()
