"""The loop of rgbt-predict: outputs, the progress bar, and stopping cleanly."""

import itertools
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rgbt_deploy.files import STANDARD_OUTPUT, guard_outputs
from rgbt_deploy.prediction.detection import StreamResult
from rgbt_deploy.prediction.outputs import JsonLines, Pictures, Video, unfinished
from rgbt_deploy.sources import PairedSource
from rgbt_deploy.sources.stills import Stills

Output = JsonLines | Pictures | Video


def open_outputs(
    source: PairedSource,
    folder: Path | None,
    json: Path | None,
    labels: bool,
    names: Sequence[str],
    other_inputs: Sequence[Any],
) -> list[Output]:
    outputs: list[Output] = [JsonLines(json, source.live)] if json else []
    entries = source.entries if isinstance(source, Stills) else []
    targets = [json, unfinished(json)] if json and json.is_file() else [json]
    if folder and entries:
        pictures = Pictures(folder, labels)
        outputs.append(pictures)
        targets += [pictures.target(name) for name, _ in entries]
    elif folder:
        stem = Path(names[0]).stem if "://" not in names[0] and "!" not in names[0] else "video"
        video = Video(folder, stem, source.rate, labels)
        outputs.append(video)
        targets += [video.path, unfinished(video.path)]
    frames = [path for _, files in entries for path in files.values()]
    guard_outputs(targets, [*names, *other_inputs, *frames], log=json)
    return outputs


@contextmanager
def _stop_on_signals(source: PairedSource) -> Iterator[list[int]]:
    """The first Ctrl-C or SIGTERM lets the current pair finish and the files close. A second stops at once."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def stop(number: int, _frame: Any) -> None:
        received.append(number)
        source.stop()
        restore()

    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield received
    finally:
        restore()


def _with_progress(results: Iterator[StreamResult], total: int | None, stack: ExitStack) -> Iterator[StreamResult]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), "pairs", TimeRemainingColumn() if total else TimeElapsedColumn()
    progress = stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True))
    task = progress.add_task("", total=total)
    for result in results:
        yield result
        progress.advance(task)


def _print(result: StreamResult, headed: bool) -> None:
    lines = [
        f"{item['label']} {item['score']:.2f} " + " ".join(f"{value:.0f}" for value in item["box"])
        for item in result.found.to_list()
    ] or ["nothing found"]
    heading = result.pair.name or f"pair {result.index} at {result.time or 0:.3f} s"
    print("\n  ".join([f"{heading}:", *lines]) if headed else "\n".join(lines), flush=True)


def run_loop(
    source: PairedSource, results: Iterator[StreamResult], outputs: Sequence[Output], limit: int | None
) -> int | None:
    """Write or print every result. Returns the number of the signal that stopped it, if one did."""
    single = source.length == 1
    pairs = 0
    objects = 0
    started = time.perf_counter()
    results = itertools.islice(results, limit)
    written = [output for output in outputs if output.path != STANDARD_OUTPUT]
    prints = not outputs or (single and written == list(outputs))
    finished = False
    with _stop_on_signals(source) as received, ExitStack() as stack:
        for output in outputs:
            stack.callback(lambda output=output: output.close(finished))  # type: ignore[misc]
        if outputs and not single and sys.stderr.isatty():
            results = _with_progress(results, min(filter(None, (source.length, limit)), default=None), stack)
        for result in results:
            for output in outputs:
                output.write(result)
            if prints:
                _print(result, headed=not single)
            pairs = pairs + 1
            objects = objects + len(result.found)
        finished = not received
    if not single:
        rate = pairs / (time.perf_counter() - started)
        dropped = " and ".join(f"{count} {sensor}" for sensor, count in source.dropped.items())
        unpaired = "" if isinstance(source, Stills) else f" Frames dropped: {dropped}."
        print(f"{objects} objects in {pairs} pairs, {rate:.1f} pairs/s.{unpaired}", file=sys.stderr)
    for output in written if pairs else ():
        print(f"Wrote {output.path}", file=sys.stderr)
    return received[0] if received else None
