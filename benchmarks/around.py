"""The meter, for the kernels on either side of the network: python -m benchmarks.around orin-nano [--json FILE]

Their work depends on the frames and the predictions, so they run on real memory, behind the emulated driver. All of
that memory counts as cached in L2. Times are MODELLED, and are not latencies.
"""

import argparse
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.gpu import RIG
from benchmarks.meter.boards import BOARDS, Board
from benchmarks.meter.model import Row, modelled
from benchmarks.meter.report import print_rows
from benchmarks.meter.trace import Trace
from rgbt_deploy.files import write_json
from rgbt_deploy.frames.formats import FORMATS
from rgbt_deploy.frames.pair import make_pair
from rgbt_deploy.tasks.selection import Selection
from tests.emulator import driver
from tests.emulator.machine.run import with_memory
from tests.gpu import bare_pipeline, bare_spec
from tests.scenes import as_counts, camera_frame, frames

SIZE, ANCHORS = (512, 640), 6720


def scene(objects: int, candidates: int) -> np.ndarray:
    """Predictions in which each object is found by many anchors, a few pixels apart."""
    random = np.random.default_rng(0)
    boxes = np.vstack([random.uniform(0, 1, (2, objects)) * [[640], [512]], random.uniform(20, 60, (2, objects))])
    anchors, found = random.permutation(ANCHORS)[:candidates], random.integers(objects, size=candidates)
    predictions = np.zeros((1, 7, ANCHORS), np.float32)
    predictions[0, :4, anchors] = (boxes[:, found] + random.normal(0, 1, (4, candidates))).T
    predictions[0, 4 + found % 3, anchors] = random.uniform(0.3, 1, candidates)
    return predictions


def cases() -> Iterator[tuple[str, set[str], Any, Any, np.ndarray]]:
    """A title, the kernels to show, the rig, the frames and the predictions."""
    plain, few = frames(*SIZE), scene(10, 100)
    large = frames(*RIG.rgb_size)[0], as_counts(frames(*RIG.ir_size)[1])
    yield "512x640", {"preprocess"}, None, plain, few
    yield "1080x1920, 16-bit thermal, a rig", {"thermal_histogram", "thermal_bounds", "preprocess"}, RIG, large, few
    same_view = frames(1080, 1920)
    nv12 = camera_frame("nv12", 1080, 1920), frames(360, 640)[1], FORMATS["nv12"]
    yield "1080x1920", {"preprocess"}, None, (same_view[0], nv12[1]), few
    yield "1080x1920 as NV12", {"preprocess"}, None, nv12, few
    yield "100 candidates of 10 objects", {"select_candidates", "nms"}, None, plain, few
    yield "3,000 candidates of 150 objects", {"nms"}, None, plain, scene(150, 3000)


class MeteredDriver(driver.Driver):
    def __init__(self, folder: Path, board: Board) -> None:
        super().__init__(folder)
        self.board, self.rows = board, list[Row]()
        driver.pretend_to_be(board.arch, board.multiprocessors, board.shared_kb << 10)

    def run_kernel(self, name: str, code: Any, launch: Any) -> None:
        threads = with_memory(code, launch, range(math.prod(launch.grid)), self.global_memory())
        self.rows.append({"name": name, **modelled(Trace(code, threads, self.board), code, self.board, code.shared, 0)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("board", choices=BOARDS)
    parser.add_argument("--json")
    given, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        metered = MeteredDriver(Path(folder), BOARDS[given.board])
    for title, shown, rig, pair, predictions in cases():
        spec, metered.rows = bare_spec(SIZE, anchors=ANCHORS, dtype="float16", rig=rig), []
        with bare_pipeline(spec, 4, predictions) as (pipeline, _):
            pipeline.run([make_pair(spec, *pair)], Selection())
        rows += [row | {"name": f"{row['name']}: {title}"} for row in metered.rows if row["name"] in shown]
    assert not metered.faults, metered.faults[0]
    print_rows(rows)
    if given.json:
        write_json(given.json, rows)


if __name__ == "__main__":
    main()
