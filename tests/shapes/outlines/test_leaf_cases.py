"""Real and drawn inputs with known answers. Counts on photos are model-labelled."""

import cv2
import numpy as np
import pytest
from drawn_leaves import encoded
from PIL import Image

from leafscape.shapes import find_leaves, measure_leaves


@pytest.fixture(scope="module")
def cases(data):
    return data / "cases/shapes"


THREE = [33_433, 40_119, 46_806]
AREAS = {
    **dict.fromkeys(["long_objectName.csv", "long_plant_leaf.csv", "blank_separated.txt"], THREE),
    **dict.fromkeys(["one_cell.csv", "wide.csv"], THREE),
    **dict.fromkeys(["empty_scale.tps", "RoiSet.zip", "labelme.json"], (133_680,)),
    "missing_point.tps": [13.37],
    "instance_mask.png": [18_817, 35_601, 35_955],
    "dirty_mask.jpg": [17_990],
    "touch_two_of_four.jpg": [35_684] * 4,
    "cut_pieces_dropped.jpg": [15.67, 22.94, 25.81],
    "scan_300x600dpi.png": [7.2],
    "scan_300x300dpi_control.png": [7.2],
}


@pytest.mark.parametrize("name", AREAS)
def test_drawn_areas(cases, name):
    found = measure_leaves(cases / "drawn" / name)
    assert sorted(found["area"]) == pytest.approx(AREAS[name], rel=0.015)
    assert not found["flags"].str.contains("overlaps").any()
    if name.startswith("scan"):
        assert found["aspect_ratio"][0] == pytest.approx(1.41, rel=0.01)
    if name.startswith("missing"):
        assert found["perimeter"][0] == pytest.approx(14.29, rel=0.005)


@pytest.mark.parametrize(
    ("name", "count", "total"),
    [("tape_joins_leaves", 3, 25.90), ("tiny_heath_A4", 40, 1.018), ("grass_pieces", 6, 26.74)],
)
def test_drawn_totals(cases, name, count, total):
    found = measure_leaves(cases / f"drawn/{name}.jpg")
    assert (len(found), found["area"].sum()) == (count, pytest.approx(total, rel=0.02))


@pytest.mark.parametrize(
    ("name", "settings", "areas", "eaten", "within"),
    [
        ("dots_SS3.png", {"marker_spacing": 17}, [4.853], 0, 0.03),
        ("dots_CO1.png", {"marker_spacing": 17}, [23.951], 0.992, 0.03),
        ("dots_GB1.png", {"marker_spacing": 17}, [28.366], 0, 0.03),
        ("dots_TM1.png", {"marker_spacing": 17}, [41.100], 2.351, 0.03),
        ("colour_chart.jpeg", {}, [217], 0, 0.02),
        ("bordered_square.jpg", {"reference_area": 9}, [73, 131], None, 0.02),
        ("shoot_on_frame.jpeg", {}, [49], None, 1 / 7),
    ],
)
def test_real_areas(cases, name, settings, areas, eaten, within):
    found = measure_leaves(cases / "real" / name, **settings)
    whole = found["area"] + (found["hole_area"] if eaten else 0)
    assert sorted(whole) == pytest.approx(areas, rel=within)
    if eaten is not None:
        assert found["hole_area"][0] == pytest.approx(eaten, rel=0.08, abs=0.05)


COUNTS = {"board_elaedo.jpg": 5, "board_alphin.jpg": 10, "board_fern-sp5.jpg": 8}
COUNTS |= {f"stalk_{number}.jpg": 1 for number in range(1, 6)} | {"dots_GB1.png": 1}


@pytest.mark.parametrize("name", COUNTS)
def test_real_counts_survive_another_camera(cases, name):
    assert len(find_leaves(cases / "real" / name)) == COUNTS[name]
    image = Image.open(cases / "real" / name)
    image.draft("RGB", (1000, 750))
    pixels = np.asarray(image)
    turn = cv2.getRotationMatrix2D((image.width / 2, image.height / 2), 4, 0.9)
    turned = cv2.warpAffine(pixels, turn, image.size, borderMode=cv2.BORDER_REPLICATE)
    relit = Image.fromarray(cv2.multiply(np.rot90(turned).copy(), (0.9, 0.8, 0.7, 1)))
    saved = np.frombuffer(encoded(relit, "JPEG", quality=60), np.uint8)
    assert len(find_leaves(cv2.imdecode(saved, cv2.IMREAD_COLOR_RGB))) == COUNTS[name]
