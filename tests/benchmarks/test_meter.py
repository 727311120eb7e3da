"""The meter counts what a kernel does, and the compiler's estimate follows it."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.meter.boards import BOARDS
from benchmarks.meter.model import measure, totals
from rgbt_deploy.export import native
from rgbt_deploy.export.source import prepare_source
from rgbt_deploy.runtime.native_file import NativeFile
from tests.models import lively_model
from tests.native import built


def test_a_released_engine_keeps_its_figures():
    """These came from a separate implementation of the meter. If they move, earlier figures no longer compare."""
    file = NativeFile.read(Path(__file__).parents[1] / "released/v1/float16.rgbt")
    found = totals(measure(file, BOARDS["rtx-4060"]))
    assert (found["instructions"], found["multiply_adds"], found["l2_bytes"]) == (50624, 1564672, 309376)
    assert found["estimate_us"] == pytest.approx(12.368, rel=0.002)


@pytest.mark.parametrize(
    ("board", "fp16"),
    [
        ("orin-nano", True),
        pytest.param("h100", True, marks=pytest.mark.slow),
        pytest.param("orin-nano", False, marks=pytest.mark.slow),
    ],
)
def test_the_compilers_estimate_follows_the_meter(board, fp16, tmp_path, monkeypatch):
    plans, choose, board = [], native.likeliest_calls, BOARDS[board]
    monkeypatch.setattr(native, "likeliest_calls", lambda planner: plans.append(planner.best()) or choose(planner))
    source = prepare_source(lively_model("early"), [], fp16=fp16, imgsz=(256, 352))
    rows = measure(built(source, tmp_path, board.arch), board)
    ratios = [
        row["estimate_us"] / (option.candidates[0].cycles / board.ghz / 1e3)
        for row, option in zip(rows, plans[0], strict=True)
        if option.chain
    ]
    assert 0.85 < np.median(ratios) < 1.15 and 0.85 < np.mean(ratios) < 1.15
    # The estimate cannot foresee where the assembler, short of registers, delays a kernel's loads.
    assert min(ratios) > 0.6 and sorted(ratios)[-2] < 1.5 and max(ratios) < 2
    assert not totals(rows)["spilled_bytes"]
    assert totals(rows)["conflicts"] < 0.05 * totals(rows)["instructions"]
