"""Checkpoints and frames that cannot be part of the repository. They are read from RGBT_TEST_DATA."""

import lzma
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("RGBT_TEST_DATA", ROOT.parent / "shared")).resolve()

YOLO11_CHECKPOINTS = [
    f"yolo11n-{name}"
    for name in (
        "single", "early", "mid", "mid-6ch", "mid-p3", "mid-p3-interrupted", "mid-to-late", "late", "score", "share",
        "mcf-6ch",
    )
]  # fmt: skip


def shared(relative):
    """The path of a test file. Without it the test is skipped, except in CI."""
    path = DATA / relative
    if not path.exists():
        reason = f"{path} is missing; point RGBT_TEST_DATA at the test data"
        (pytest.fail if os.environ.get("RGBT_REQUIRE_TEST_DATA") else pytest.skip)(reason)
    return path


def unpack_checkpoint(name, folder):
    path = folder / f"{name}.pt"
    path.write_bytes(lzma.decompress(shared(f"checkpoints/{name}.pt.xz").read_bytes()))
    return path


def parity_cases(name):
    """(visible B, G, R frame, thermal frame, the paper's output) for each input stored beside a checkpoint."""
    stored = np.load(shared(f"checkpoints/{name}.npz"))
    keys = [("ir", "output"), ("ir_color", "output_color")]
    return [(stored["bgr"], stored[ir], stored[output]) for ir, output in keys if ir in stored]


def assert_parity(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found[..., :4, :], expected[..., :4, :], atol=0.01, rtol=0)
    np.testing.assert_allclose(found[..., 4:, :], expected[..., 4:, :], atol=1e-4, rtol=0)


def msrs_pair(name):
    images = shared("data/msrs/images")
    return images / "visible/val" / name, images / "infrared/val" / name


def msrs_dataset(folder, every=8, labelled=True):
    """A few of the validation pairs, as a dataset of their own."""
    for label in sorted(shared("data/msrs/labels/visible/val").iterdir())[::every]:
        files = dict(zip(("visible", "infrared"), msrs_pair(f"{label.stem}.jpg")))
        if labelled:
            files["labels"] = label
        for name, source in files.items():
            (folder / "pairs" / name).mkdir(parents=True, exist_ok=True)
            shutil.copy(source, folder / "pairs" / name)
    return folder / "pairs"
