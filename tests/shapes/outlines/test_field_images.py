"""Touching leaves, rulings, markers, masks and corrections, on drawn scenes."""

import json

import cv2
import numpy as np
import pandas as pd
import pytest
from drawn_leaves import GREEN, Scene, area, blade, box, disc, encoded
from PIL import Image

from leafscape import InputError
from leafscape.shapes import find_leaves, measure_leaves
from leafscape.shapes.outlines.kernels import masks
from leafscape.shapes.outlines.kernels.background import grown
from leafscape.shapes.outlines.kernels.blob import _trace
from leafscape.shapes.outlines.kernels.geometry import as_points, measure, signed_area

LEFT, RIGHT = blade(180, 250, degrees=80), blade(500, 250, degrees=100)
ONE = area(LEFT)


def painted(*shapes, scene=None):
    scene = scene or Scene()
    for shape in shapes:
        scene.paint(shape)
    return scene


def areas(scene, **settings):
    return measure_leaves(scene.image(2), **settings).sort_values("x")["area"].tolist()


def speckled(seed):
    rng = np.random.default_rng(seed)
    return rng.random(rng.integers(1, 70, 2)) < rng.uniform(0.1, 0.7)


@pytest.mark.parametrize("seed", range(20))
def test_components_are_those_of_opencv(seed):
    mask, found = speckled(seed), []
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    for window, part in masks.components(mask, 2, 1):
        found.append(whole := np.zeros_like(mask))
        whole[window] = part
    expected = [x for number in range(1, count) if (x := labels == number).sum() >= 2]
    assert sorted(map(bytes, found)) == sorted(map(bytes, expected))


@pytest.mark.parametrize("seed", range(10))
def test_the_passes_over_masks_equal_dilations(seed):
    mask = speckled(seed)
    values, strength = np.random.default_rng(seed).integers(0, 160, (2, *mask.shape), np.uint8)
    apart = mask & (values > 40) & ~grown(mask & (strength > 127), 1)
    padded = np.pad(values, ((2, 1), (3, 1)))
    assert masks.count_apart(padded, 2, 3, 40, mask, strength) == apart.sum()
    expected = strength * grown(mask, 1)
    assert (masks.confine(strength, mask) == (expected > 127)).all()
    assert (strength == expected).all()


@pytest.mark.parametrize("seed", range(10))
def test_solidity_takes_the_whole_hull_of_any_polygon(seed):
    rng = np.random.default_rng(seed)
    ring = np.exp(2j * np.pi * np.sort(rng.random(200))) + rng.normal(0, 0.2, (200, 2)) @ [1, 1j]
    points = as_points(ring)
    hull = cv2.contourArea(cv2.convexHull(points.astype(np.float32)))
    assert measure(points)[-1] == pytest.approx(abs(signed_area(points)) / hull, rel=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_the_tracer_encloses_what_opencv_fills(seed):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(60, 60)), (0, 0), 1.5)
    labels = cv2.connectedComponents((noise > 0).view(np.uint8))[1]
    mask = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
    points, gaps, _ = _trace(mask, mask * np.uint8(255), 0, 0, True)
    inside = gaps + mask.sum()
    chains, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    filled = cv2.drawContours(np.zeros((60, 60), np.uint8), chains, -1, 1, cv2.FILLED).sum()
    assert (inside, abs(signed_area(points))) == (filled, pytest.approx(filled - 0.5))


@pytest.mark.parametrize(
    "shapes",
    [
        [blade(250, 250, degrees=0), blade(446, 250, degrees=0)],
        [blade(300, 250, degrees=90), blade(399, 250, degrees=90)],
        [blade(150, 250, degrees=0), blade(295, 250, degrees=90), blade(441, 260, degrees=180)],
    ],
)
def test_leaves_that_touch_are_parted(shapes):
    assert areas(painted(*shapes)) == pytest.approx([ONE] * len(shapes), rel=0.02)


@pytest.mark.parametrize("other", [blade(440, 275, degrees=10), blade(300, 250, degrees=90)])
def test_leaves_that_overlap_are_flagged(other):
    scene = painted(blade(300, 250, degrees=0), other, blade(560, 90), blade(120, 400))
    flagged = measure_leaves(scene.image(2)).query("flags != ''")
    assert flagged["flags"].tolist() == ["overlaps another leaf"]
    assert flagged["area"].item() > 1.3 * ONE


@pytest.mark.parametrize(("count", "stalk"), [(3, 0), (3, 30), (5, 0), (7, 10)])
def test_a_palmate_leaf_stays_whole(count, stalk):
    scene = painted(box(348, 280, 4, 180))
    for angle in np.radians(np.linspace(-185, 5, count)):
        heading, middle = np.array([np.cos(angle), np.sin(angle)]), np.array([350, 280])
        scene.paint(blade(*middle + (88 + stalk) * heading, 180, 70, np.degrees(angle)))
        cv2.line(scene.pixels, middle, (middle + 60 * heading).astype(int), GREEN, 3)
    assert measure_leaves(scene.image(2))["flags"].tolist() == [""]


@pytest.mark.parametrize("colour", [(205, 215, 150), (200, 175, 170), (170, 170, 170)])
def test_a_pale_stalk_stays_with_its_leaves(colour):
    scene = Scene().paint(box(180, 248, 320, 5), colour)
    [whole] = areas(painted(LEFT, RIGHT, scene=scene))
    assert whole - 2 * ONE == pytest.approx(5 * 220, rel=0.35)


@pytest.mark.parametrize("colour", [(30, 30, 30), (60, 110, 200), (150, 150, 150)])
@pytest.mark.parametrize("spacing", [45, 300])
def test_leaves_on_a_grid_or_across_a_frame(colour, spacing):
    scene = Scene()
    for place in range(0, 330, spacing):
        scene.paint(box(60, 95 + place, 580, 2), colour)
    for place in range(0, 480, spacing):
        scene.paint(box(170 + place, 30, 2, 440), colour)
    assert areas(painted(LEFT, RIGHT, scene=scene)) == pytest.approx([ONE] * 2, rel=0.02)


@pytest.mark.parametrize("colour", [(235, 220, 170), (190, 150, 80), (70, 110, 190)])
def test_tape_joins_no_leaves(colour):
    scene = painted(LEFT, RIGHT, scene=Scene().paint(box(80, 300, 540, 40), colour))
    assert areas(scene) == pytest.approx([ONE] * 2, rel=0.02)


def test_markers_undo_the_tilt_of_a_camera():
    scene = painted(blade(330, 250)).paint(disc(330, 250, 15), (240, 240, 238))
    for x, y in box(170, 70, 360, 360):
        scene.paint(disc(x, y, 7), (30, 30, 30))
    tilt = np.array([[1, 0.12, 0], [0, 1.1, 0], [1e-4, 4e-4, 1]])
    photo = cv2.warpPerspective(np.asarray(scene.image(2)), tilt, (700, 500), borderMode=1)
    [found] = measure_leaves(photo, marker_spacing=18).itertuples()
    [flat] = measure_leaves(blade(0, 0), pixels_per_cm=20).itertuples()
    assert found.area + found.hole_area == pytest.approx(flat.area, rel=0.01)
    assert found.hole_area == pytest.approx(np.pi * 0.75**2, rel=0.06)
    assert found.aspect_ratio == pytest.approx(flat.aspect_ratio, rel=0.01)
    lacking = measure_leaves(painted(LEFT).image(), marker_spacing=18)
    assert lacking[["unit", "flags"]].to_numpy().tolist() == [["px", "no reference found"]]


@pytest.mark.parametrize("form", ["array", "16 bits", "colours"])
def test_each_level_of_an_instance_mask_is_a_leaf(form, tmp_path):
    mask = np.zeros((500, 700), np.uint8)
    for number, shape in enumerate(
        [LEFT, np.add(LEFT, (70, 0)), RIGHT, disc(500, 250, 15)], start=1
    ):
        cv2.fillPoly(mask, [shape.astype(np.int32)], number)
    colours = np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 0], [128, 128, 0], [0, 0, 128]])
    picture = Image.fromarray(colours[mask] if form == "colours" else 300 * mask.astype(np.uint16))
    (tmp_path / "mask.png").write_bytes(encoded(picture))
    found = find_leaves(mask.astype(int) if form == "array" else tmp_path / "mask.png")
    expected = [np.sum(mask == 1), np.sum(mask == 2), np.sum(mask > 2)]
    assert sorted(map(area, found)) == pytest.approx(sorted(expected), rel=0.005)


def corrected(scene, *rows):
    columns = ["action", "x", "y", "x2", "y2"][: max(map(len, rows))]
    return areas(scene, corrections=pd.DataFrame(rows, columns=columns).assign(file="image"))


def test_corrections_drop_add_merge_split_and_crop():
    scene = painted(LEFT, RIGHT).paint(box(290, 400, 100, 50), (90, 90, 100))
    scene.paint(blade(340, 90, 100, 50), (228, 229, 222))
    assert corrected(scene, ("drop", 180, 250)) == pytest.approx([ONE], rel=0.01)
    assert corrected(scene, ("add", 340, 420)) == pytest.approx([ONE, 5000, ONE], rel=0.02)
    assert corrected(scene, ("add", 340, 90)) == pytest.approx([ONE, ONE / 4, ONE], rel=0.06)
    assert corrected(scene, ("merge", 180, 250, 500, 250)) == pytest.approx([2 * ONE], rel=0.01)
    assert corrected(scene, ("crop", 400, 0, 900, 500)) == pytest.approx([ONE], rel=0.01)
    halves = corrected(scene, ("split", 100, 250, 260, 250), ("drop", 500, 250))
    assert (len(halves), sum(halves)) == (2, pytest.approx(ONE, rel=0.01))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("drop", 20, 20), "line 1: cannot drop: there is no object"),
        (("add", 20, 20), "nothing stands out"),
        (("merge", 180, 250), "needs x, y, x2, y2"),
        (("split", 170, 250, 190, 250), "does not cross a leaf"),
        (("crop", 800, 0, 900, 9), "leaves nothing"),
        (("erase", 1, 1), "use crop, add"),
    ],
)
def test_a_correction_that_cannot_be_made_is_refused(row, message):
    with pytest.raises(InputError, match=message):
        corrected(painted(LEFT), row)


def test_coco_annotations_stand_for_their_image(tmp_path):
    painted(LEFT).image().save(tmp_path / "a.png")
    # A mask of 12 x 10 pixels in an image of 20 x 20, by columns.
    runs = [105, *[10, 10] * 11, 10, 65]
    shapes = [[LEFT.ravel().tolist()], {"size": [20, 20], "counts": runs}]
    shapes += [{"size": [20, 20], "counts": "Y3::" + "0" * 21 + "g1"}, [RIGHT.ravel().tolist()]]
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 0, "name": "Leaf"}, {"id": 1, "name": "ruler"}],
        "annotations": [
            {"image_id": 1, "category_id": number // 3, "segmentation": shape}
            for number, shape in enumerate(shapes)
        ],
    }
    (tmp_path / "coco.json").write_text(json.dumps(document))
    found = measure_leaves(tmp_path)
    assert found["area"].tolist() == pytest.approx([ONE, 120, 120], rel=0.005)
    assert set(found["name"]) == {"a.png"}
    assert [row["source"] for row in json.loads(found.attrs["left_out"])] == ["coco.json", "a.png"]
