import shutil

import cv2
import pytest

from rgbt_deploy.frames.images import read_image
from rgbt_deploy.frames.swap import swap_evidence
from rgbt_deploy.sources import SourceError, open_source
from tests.shared import shared


def test_swapped_sources_are_refused_by_their_pixels_or_their_names(tmp_path):
    visible, thermal = shared("data/m3fd/Vis"), shared("data/m3fd/Ir")
    for name in ("00111.png", "00240.png", "00422.png"):
        a, b = shutil.copyfile(visible / name, tmp_path / "a.png"), shutil.copyfile(thermal / name, tmp_path / "b.png")
        assert next(open_source(a, b))
        with pytest.raises(SourceError, match=r"colour photograph.*--no-check-swap"):
            next(open_source(b, a))
    assert len(list(open_source(thermal, visible, check_swap=False))) == 3
    with pytest.raises(SourceError, match="their names"):
        next(open_source(shutil.copyfile(b, tmp_path / "x_ir.png"), shutil.copyfile(b, tmp_path / "x_rgb.png")))


@pytest.mark.parametrize("quality", [50, 90])
def test_a_night_mode_camera_beside_any_false_colour_is_good_input(quality):
    files = [*shared("data/m3fd/Ir").iterdir(), *sorted(shared("data/msrs/images/infrared/val").iterdir())[::8]]
    for path in files:
        grey = cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2GRAY)
        for palette in range(22):
            stored = cv2.imencode(".jpg", cv2.applyColorMap(grey, palette), [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
            assert not swap_evidence([(grey, cv2.imdecode(stored, cv2.IMREAD_COLOR))], False), (path, palette)


def test_a_colour_photograph_outweighs_its_name():
    rgb, ir = (read_image(shared(f"data/m3fd/{name}/00111.png")) for name in ("Vis", "Ir"))
    assert not swap_evidence([(rgb, ir)], True)
