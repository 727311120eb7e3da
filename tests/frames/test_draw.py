import numpy as np

from rgbt_deploy.frames import lettering
from rgbt_deploy.frames.draw import draw_boxes

BLACK = np.zeros((200, 300), np.uint8)


def test_captions_cover_neither_small_objects_nor_each_other():
    boxes = np.array([[100, 100, 112, 112], [104, 86, 116, 98], [120, 100, 132, 112], [0, 0, 12, 12]])
    bare = draw_boxes(BLACK, boxes, np.arange(4), [])
    changed = (draw_boxes(BLACK, boxes, np.arange(4), ["person 0.90"] * 4) != bare).any(2)
    assert not any(changed[y1:y2, x1:x2].any() for x1, y1, x2, y2 in boxes)
    one = lettering.lettering("person 0.90", 0, 11).size
    assert 3.5 * one < changed.sum() <= 4 * one


def test_names_in_other_scripts_get_a_font_that_has_them_or_their_number(monkeypatch, caplog):
    import matplotlib.font_manager

    only = matplotlib.font_manager.findfont("DejaVu Sans")
    monkeypatch.setattr(matplotlib.font_manager, "findSystemFonts", lambda: [only])
    assert not np.array_equal(lettering.lettering("кот 0.50", 3, 22), lettering.lettering("кит 0.50", 3, 22))
    assert not caplog.text
    np.testing.assert_array_equal(lettering.lettering("行人 0.50", 3, 22), lettering.lettering("class 3 0.50", 3, 22))
    assert "fonts-noto-cjk" in caplog.text
