"""Seeded fuzzing of the readers that we wrote: a damaged file opens, or raises RGBTError, and nothing else."""

import io
import json
import random
import tracemalloc
import zipfile
from contextlib import suppress

import pytest

from rgbt_deploy import ModelFileError, RGBTError, export, load_model
from rgbt_deploy.runtime.describe import describe_file
from rgbt_deploy.runtime.metadata import Metadata
from rgbt_deploy.runtime.onnx_model import read_onnx
from rgbt_deploy.runtime.trt import plan_name
from tests.shared import unpack_checkpoint

ODD_VALUES = [None, -1, 0, 10**30, 1e400, 0.5, "", "x", [], [[]], [1], {}, {"a": 1}, True]


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.choice([rng.randrange(len(data)), max(len(data) - rng.randint(1, 3000), 0)])
        data[at : at + rng.choice([0, 1, 1, 1, 8])] = rng.randbytes(rng.choice([0, 1, 1, 1, 4]))
    return bytes(data[: rng.choice([None] * 9 + [rng.randrange(len(data))])])


def with_odd_value(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    value, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = with_odd_value(value[key], rng)
    return value


def repacked(data, ending, change):
    """The archive with one entry changed and its checksum right, so that the damage gets past the zip reader."""
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(packed, "w") as target:
        for name in source.namelist():
            target.writestr(name, change(source.read(name)) if name.endswith(ending) else source.read(name))
    return packed.getvalue()


def refusals(path, variants):
    opened = 0
    for data in variants:
        path.write_bytes(data)
        with suppress(RGBTError):
            opened += bool(describe_file(path))
    return len(variants) - opened


@pytest.mark.parametrize("foreign", [False, True])
def test_checkpoints(foreign, checkpoint, tmp_path):
    data, rng = (
        (unpack_checkpoint("yolo11n-single", tmp_path) if foreign else checkpoint).read_bytes(),
        random.Random(0),
    )
    variants = [mutated(data, rng) for _ in range(6)]
    variants += [repacked(data, "data.pkl", lambda pickled: mutated(pickled, rng)) for _ in range(20)]
    assert refusals(tmp_path / "m.pt", variants) > 13


def test_native_engines(small_onnx, tmp_path):
    data = export(small_onnx, format="native", arch="sm_87", output=tmp_path).files["native"].read_bytes()
    rng = random.Random(0)
    variants = [mutated(data, rng) for _ in range(150)]
    for entry in ("schedule.json", "metadata.json") * 150:
        variants.append(repacked(data, entry, lambda text: json.dumps(with_odd_value(json.loads(text), rng))))
    assert refusals(tmp_path / "m.rgbt", variants) > 250


def test_plans_and_onnx_files(small_onnx, tmp_path):
    rng, name = random.Random(0), plan_name(read_onnx(small_onnx)[1]).encode()
    assert refusals(tmp_path / "m.engine", [mutated(name, rng) for _ in range(100)]) > 90
    assert refusals(tmp_path / "m.onnx", [mutated(small_onnx.read_bytes(), rng) for _ in range(200)]) > 50


def test_a_description_that_opens_can_be_used(small_onnx):
    stored, rng = json.loads(read_onnx(small_onnx)[1].to_json()), random.Random(1)
    for _ in range(1000):
        with suppress(ModelFileError):
            spec = Metadata.from_json(json.dumps({**stored, "spec": with_odd_value(stored["spec"], rng)}), "m").spec
            assert len(spec.size) == 2 and spec.channels("rgb") in (0, 3) and spec.dtype in ("float16", "float32")
            assert spec.outputs[0].channels >= 4 + len(spec.class_names) and 0 < spec.anchors < 1 << 24


def test_a_huge_index_in_a_pickle_allocates_nothing(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.pt", "w") as archive:
        archive.writestr("m/data.pkl", b"\x80\x02Nr" + (1 << 27).to_bytes(4, "little") + b".")
    with pytest.raises(ModelFileError):
        load_model(tmp_path / "m.pt")  # for its imports
    tracemalloc.start()
    with pytest.raises(ModelFileError):
        load_model(tmp_path / "m.pt")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 << 20


def test_an_archive_that_unpacks_past_the_limit_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.pt", "w") as archive:
        archive.writestr("m/data.pkl", b"")
        archive.writestr("m/data/0", b"")
        archive.infolist()[1].file_size = 5 << 30
    with pytest.raises(ModelFileError, match="past the limit"):
        load_model(tmp_path / "m.pt")
