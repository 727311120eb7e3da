import json

import numpy as np
import pytest

from rgbt_deploy import InputError
from rgbt_deploy.spec.rig import Lens, Rig

LENS = Lens([[300, 0, 160], [0, 300, 120], [0, 0, 1]], [-0.2, 0.05, 0, 0, 0])
RIG = Rig([[2, 0.1, 5], [-0.1, 2, 7], [0, 0, 1]], (480, 640), (240, 320), ir_lens=LENS)
TEXT = json.dumps(RIG.to_dict(), indent=2)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        ("\n\n" + TEXT.replace("  ", "\t") + "\n\n").encode(),
        TEXT.replace("480", "480.0").replace('"version": 1', '"version": 1.0').encode(),
    ],
)
def test_a_rig_file_survives_editors(tmp_path, data):
    (tmp_path / "rig é.json").write_bytes(data)
    assert Rig.load(tmp_path / "rig é.json") == RIG


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT[:-20], r"line \d+"),
        ("[1, 2]", "a JSON object"),
        (TEXT.replace('"version": 1', '"version": 2'), "upgrade"),
        (TEXT.replace("ir_lens", "ir_lense"), "unknown key 'ir_lense'"),
        (TEXT.replace('"rgb_size"', '"rgb_lens"', 1), "'rgb_lens' twice"),
        (json.dumps({"version": 1, "homography": np.eye(3).tolist()}), "lacks 'rgb_size'"),
        (json.dumps(RIG.to_dict() | {"homography": np.ones((3, 3)).tolist()}), "invertible"),
        (json.dumps(RIG.to_dict() | {"ir_size": "240x320"}), "height and width"),
        (" " * 2_000_000, "the limit"),
    ],
    ids=range(9),
)
def test_a_wrong_rig_file_is_named_with_the_cause(tmp_path, text, message):
    (tmp_path / "rig.json").write_text(text)
    with pytest.raises(InputError, match=rf"rig\.json.*{message}"):
        Rig.load(tmp_path / "rig.json")
