"""Benchmark results as JSON, a table and a plot. Results from several machines merge into one."""

import json
from typing import Any

from rich.table import Table

from rgbt_deploy.errors import InputError
from rgbt_deploy.files import Limit, PathLike, atomic_path, check_version, read_limited, write_json

REPORT_VERSION = 1

Result = dict[str, Any]


def save_results(path: PathLike, results: list[Result]) -> None:
    write_json(path, {"version": REPORT_VERSION, "results": results})


def load_results(path: PathLike) -> list[Result]:
    data = read_limited(path, Limit(64 << 20, "a file of results"))
    try:
        stored = json.loads(data)
        check_version("benchmark", stored["version"], REPORT_VERSION)
        for result in stored["results"]:
            _rows(result)
        return list(stored["results"])
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a result of rgbt-bench --json ({type(error).__name__}: {error}).") from error


def with_budget(result: Result, milliseconds: float) -> Result:
    """A result fits if 99 calls in 100 do, both back to back and at the camera's pace."""
    slowest = max(result["p99_ms"], (result["paced"] or result)["p99_ms"])
    return result | {"budget": {"ms": milliseconds, "fits": slowest <= milliseconds}}


def _verdict(budget: dict[str, Any] | None) -> str | None:
    return None if budget is None else f"{'yes, within' if budget['fits'] else 'no, over'} {budget['ms']:g} ms"


def _rows(result: Result) -> dict[str, str | None]:
    def number(value: float | None, digits: int = 3) -> str | None:
        return None if value is None else f"{value:,.{digits}f}"

    machine = result["machine"]
    paced = result["paced"] or {}
    frames = result["frames"]
    sizes = [f"{shape[0]}x{shape[1]}" for shape in (frames["rgb"], frames["ir"]) if shape]
    return {
        "file": str(result["weights"]),
        "machine": str(machine["name"]),
        "JetPack": machine.get("jetpack"),
        "power mode": machine.get("power_mode"),
        "model": f"{result['model']} {result['input_size'][0]}x{result['input_size'][1]}",
        "backend": f"{result['backend']} {result['precision']} {result['device']}",
        "frames": " + ".join(sizes) + (", generated" if frames["generated"] else ""),
        "detections": number(result["detections"], 0),
        "runs": number(result["runs"], 0),
        **{f"{name} ms": f"{result[f'{name}_ms']:,.3f}" for name in ("p50", "p90", "p99")},
        "fits the budget": _verdict(result.get("budget")),
        "pairs/s": number(result["pairs_per_second"], 1),
        "pairs/s, stream()": number(result["stream_pairs_per_second"], 1),
        **{
            f"{name} ms": number(result["stages_ms"].get(name))
            for name in ("upload", "preprocess", "network", "postprocess")
        },
        "paced: fps": number(paced.get("fps"), 1),
        "paced: p50 ms": number(paced.get("p50_ms")),
        "paced: p99 ms": number(paced.get("p99_ms")),
        "paced: missed": number(paced.get("missed_deadlines"), 0),
        "paced: watts": number(paced.get("watts"), 1),
        "watts": number(result["watts"], 1),
        "mJ per pair": number(result["millijoules_per_pair"], 1),
        "temperature, C": number(result["celsius"], 0),
        "GPU clock, MHz": number(result["gpu_mhz"], 0),
        "throttled by": ", ".join(throttling(result)) or None,
        "load s": number(result["load_seconds"], 2),
        "process memory MB": number(result["process_memory_mb"], 0),
        "GPU memory MB": number(result["gpu_memory_mb"], 0),
        "versions": ", ".join(f"{name} {version}" for name, version in machine["versions"].items()),
    }


def throttling(result: Result) -> list[str]:
    return sorted({*result["throttled_by"], *(result["paced"] or {}).get("throttled_by", [])})


def table(results: list[Result]) -> Table:
    """A column per result. Rows that no machine could measure are left out."""
    columns = [_rows(result) for result in results]
    made = Table(title="Host frames to host boxes", show_header=False)
    made.add_column(no_wrap=True)
    for _ in columns:
        made.add_column(justify="right", overflow="fold", max_width=40)
    for name in columns[0]:
        if any(column[name] for column in columns):
            made.add_row(
                name, *(str(column[name] or "-") for column in columns), style="bold" if name == "p50 ms" else None
            )
    return made


def plot(path: PathLike, results: list[Result]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.5 + 0.7 * len(results)), layout="constrained")
    axes = figure.subplots()
    places = range(len(results))
    medians, tails = ([result[key] for result in results] for key in ("p50_ms", "p99_ms"))
    axes.barh(places, tails, 0.6, color="#c5d7ea", label="p99")
    axes.barh(places, medians, 0.6, color="#2a6099", label="p50")
    for place, middle, tail in zip(places, medians, tails):
        axes.annotate(f"{middle:.3g} / {tail:.3g}", (tail, place), (4, 0), textcoords="offset points", va="center")
    names = [f"{result['weights']}\n{result['machine']['name']}".replace("$", r"\$") for result in results]
    axes.set_yticks(places, names)
    axes.set(xlabel="Host frames to host boxes, ms", xlim=(0, 1.2 * max(tails)), ylim=(len(results) - 0.5, -0.5))
    figure.legend(loc="upper right", ncol=2, frameon=False)
    axes.set_title("Latency", loc="left")
    with atomic_path(path) as partial:
        try:
            figure.savefig(partial, dpi=120, format=partial.suffix[1:] or "png")
        except ValueError as error:
            raise InputError(f"Cannot plot to {path}: {error}") from error
