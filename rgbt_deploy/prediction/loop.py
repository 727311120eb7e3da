"""The loop of rgbt-predict: outputs, the progress bar, and stopping cleanly."""

import itertools
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rgbt_deploy.files import STANDARD_OUTPUT, guard_outputs
from rgbt_deploy.prediction.outputs import JsonLines, Pictures, Video, unfinished
from rgbt_deploy.prediction.results import StreamResult
from rgbt_deploy.sources import PairedSource
from rgbt_deploy.sources.stills import Stills

Output = JsonLines | Pictures | Video
Sources = Mapping[str | None, PairedSource]  # by name, or the only one under None
Outputs = list[tuple[Output, set[str | None]]]  # each with the sources whose results it takes


def _drawn(source: PairedSource, folder: Path, labels: bool) -> tuple[Output, list[Path]]:
    """Where a source's pictures go, and the files that they will be."""
    if isinstance(source, Stills):
        pictures = Pictures(folder, labels)
        return pictures, [pictures.target(name) for name, _ in source.entries]
    video = Video(folder, source.stem, source.rate, labels)
    return video, [video.path, unfinished(video.path)]


def open_outputs(
    sources: Sources, folder: Path | None, json: Path | None, labels: bool, read: Sequence[Any]
) -> Outputs:
    """`read` has the files that are read, beyond the sources'."""
    outputs: Outputs = []
    targets = [json, unfinished(json)] if json and json.is_file() else [json]
    if json:
        outputs.append((JsonLines(json, any(source.live for source in sources.values())), set(sources)))
    for name, source in sources.items() if folder else ():
        assert folder
        output, files = _drawn(source, folder / (name or ""), labels)
        outputs.append((output, {name}))
        targets += files
    guard_outputs(targets, [*read, *(file for source in sources.values() for file in source.inputs())], log=json)
    return outputs


@contextmanager
def stop_on_signals(sources: Collection[PairedSource]) -> Iterator[list[int]]:
    """The first Ctrl-C or SIGTERM lets the current pair finish and the files close. A second stops at once."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def stop(number: int, _frame: Any) -> None:
        received.append(number)
        for source in sources:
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
    lines = []
    for item in result.found.to_list():
        track = f" #{item['track_id']}" if item.get("track_id") else ""
        lines.append(f"{item['label']} {item['score']:.2f} {' '.join(f'{value:.0f}' for value in item['box'])}{track}")
    lines = lines or ["nothing found"]
    heading = result.pair.name or f"pair {result.index} at {result.time or 0:.3f} s"
    if result.camera is not None:
        heading = f"{result.camera}, {heading}"
    print("\n  ".join([f"{heading}:", *lines]) if headed else "\n".join(lines), flush=True)


def _summary(source: PairedSource, pairs: int, boxes: int, seconds: float, last: StreamResult | None) -> str:
    lines = [f"{boxes} boxes in {pairs} pairs, {pairs / seconds:.1f} pairs/s."]
    if not isinstance(source, Stills):
        dropped = " and ".join(f"{count + source.overtaken} {sensor}" for sensor, count in source.dropped.items())
        lines[0] += f" Frames dropped: {dropped}."
    if last and last.correction:
        x, y, scale = last.correction
        lines.append(
            f"Realigned: the thermal picture was last off by x {x:.1f} px, y {y:.1f} px and a scale of {scale:.2f}."
        )
    if last and (tracker := last.tracker):
        counts = ", ".join(f"{count} {label}" for label, count in tracker.counts().items())
        lines.append(f"Tracks: {counts or 'none'}.")
        for track in tracker.summary():
            seen = f"from {_when(track.first, source.live)} to {_when(track.last, source.live)}"
            lines.append(f"  #{track.id} {track.label}, {seen}, best score {track.best_score:.2f}")
    return "\n".join(lines)


def _when(seconds: float, live: bool) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)) if live else f"{seconds:.2f} s"


def run_loop(sources: Sources, results: Iterator[StreamResult], outputs: Outputs, limit: int | None) -> int | None:
    """Write or print every result. Returns the number of the signal that stopped it, if one did."""
    lengths = [source.length or 0 for source in sources.values()]
    single = lengths == [1] and None in sources
    pairs = Counter[str | None]()
    boxes = Counter[str | None]()
    last = {}
    started = time.perf_counter()
    results = itertools.islice(results, limit)
    written = [(output, names) for output, names in outputs if output.path != STANDARD_OUTPUT]
    prints = not outputs or (single and len(written) == len(outputs))
    finished = False
    with stop_on_signals(sources.values()) as received, ExitStack() as stack:
        for output, _ in outputs:
            stack.callback(lambda output=output: output.close(finished))  # type: ignore[misc]
        if outputs and not single and sys.stderr.isatty():
            total = sum(lengths) if all(lengths) else None
            results = _with_progress(results, min(filter(None, (total, limit)), default=None), stack)
        for result in results:
            for output, names in outputs:
                if result.camera in names:
                    output.write(result)
            if prints:
                _print(result, headed=not single)
            pairs[result.camera] += 1
            boxes[result.camera] += len(result.found)
            last[result.camera] = result
        finished = not received

    seconds = time.perf_counter() - started
    for name, source in sources.items() if not single else ():
        summary = _summary(source, pairs[name], boxes[name], seconds, last.get(name))
        print(summary if name is None else f"{name}: {summary}", file=sys.stderr)
    for output, names in written:
        if any(pairs[name] for name in names):
            print(f"Wrote {output.path}", file=sys.stderr)
    return received[0] if received else None
