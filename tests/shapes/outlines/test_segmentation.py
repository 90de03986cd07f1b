import struct
import zlib

import cv2
import numpy as np
import pandas as pd
import pytest
from drawn_leaves import GREEN, Scene, area, blade, box, disc, encoded, leaf
from PIL import ExifTags, Image, ImageOps

from fuzzing import assert_survives_damage
from leafscape.io.files import read_bytes
from leafscape.shapes.descriptors.kernels.descriptors import describe
from leafscape.shapes.descriptors.kernels.euler import CurveRecipe
from leafscape.shapes.outlines.kernels.geometry import side_lengths
from leafscape.shapes.outlines.readers import images
from leafscape.shapes.outlines.readers.leaves import Reading, read_leaves
from leafscape.shapes.outlines.readers.outline import Outline

FIRST, SECOND, SMALL = blade(170, 180), blade(450, 220, 260, 120, 110), blade(600, 110, 60, 30)
BLUE, BLACK = (110, 190, 220), (12, 12, 14)


def leaves_in(image, **settings):
    content = image if isinstance(image, bytes) else encoded(image)
    found = read_leaves(content, True, Reading(**settings))
    return sorted((x for x in found if isinstance(x, Outline)), key=lambda x: x.points[:, 0].mean())


def assert_finds(image, *shapes, rel=0.02):
    found = leaves_in(image)
    assert [x.area for x in found] == pytest.approx([area(shape) for shape in shapes], rel=rel)
    return found


def pair(background=(240, 240, 238), colour=GREEN):
    return Scene(background).paint(FIRST, colour).paint(SECOND, colour)


@pytest.mark.parametrize(
    ("background", "colour"),
    [
        ((240, 240, 238), GREEN),
        (BLACK, GREEN),
        (BLUE, GREEN),
        ((190, 40, 40), GREEN),
        ((128, 128, 128), (110, 150, 70)),
        ((245, 245, 245), (225, 215, 120)),
        ((235, 225, 200), (105, 70, 40)),
        ((245, 245, 245), (70, 30, 65)),
        (BLACK, (225, 225, 225)),
    ],
)
def test_any_plain_background_and_leaf_colour(background, colour):
    assert_finds(encoded(pair(background, colour).image(3), "JPEG", quality=90), FIRST, SECOND)


@pytest.mark.parametrize("mode", ["RGB", "L", "1", "inverted"])
def test_dust_borders_rulers_labels_and_writing_are_not_leaves(mode):
    scene = pair().paint(SMALL).dust().ruler(40, 420, (120, 100, 60))
    scene.write("A-108", 40, 370).paint(box(520, 390, 130, 70), (90, 90, 100))
    scene.write("no 7", 535, 435, (250, 250, 250), 1, 2)
    scene.pixels[:8] = scene.pixels[:, -12:] = 30
    image = scene.image()
    if mode != "RGB":
        image = image.convert("L")
        image = ImageOps.invert(image) if mode == "inverted" else image
        image = image.point(lambda v: 255 * (v > 160)).convert("1") if mode == "1" else image
    found = assert_finds(image, FIRST, SECOND, SMALL, rel=0.04)
    assert not any(x.flags for x in found)


def test_leaves_of_different_colours_share_an_image():
    scene = Scene().paint(FIRST, (150, 40, 30)).paint(SECOND).paint(SMALL, (215, 190, 60))
    scene.paint(blade(170, 380), (45, 38, 40)).write("07", 400, 460, (40, 120, 230), 3, 14)
    found = assert_finds(scene.image(2), FIRST, FIRST, SECOND, SMALL)
    assert sorted(x.flags for x in found) == [[], [], [], ["unusual colour"]]


def test_small_lobed_leaves_are_not_taken_for_writing():
    scene = Scene(width=900, height=600)
    for place in range(6):
        size = 75 if place == 0 else 35
        scene.paint(
            size * leaf(place) + (150 + place % 3 * 300, 150 + place // 3 * 300), (20 * place,) * 3
        )
    assert len(leaves_in(scene.image())) == 6


def test_an_image_gives_the_same_bytes_wherever_it_lies_in_memory():
    content = encoded(Scene(BLUE).paint(SECOND, GREEN).image(), "JPEG")
    padding, outlines = [], set()
    for size in range(8):
        padding.append(np.ones(100_000 + 1234 * size, np.uint8))
        outlines.add(leaves_in(content)[0].points.tobytes())
    assert len(outlines) == 1


def test_a_leaf_of_two_colours_is_whole():
    scene = Scene(BLUE).paint(SECOND, (35, 60, 35))
    scene.pixels[:220] = Scene(BLUE).paint(SECOND, (230, 205, 60)).pixels[:220]
    assert_finds(scene.image(2), SECOND)


@pytest.mark.parametrize("background", [(240, 240, 238), BLUE])
def test_shadows_and_uneven_light_add_no_area(background):
    scene = Scene(background).shade(FIRST + 12).shade(SECOND + 12).paint(FIRST).paint(SECOND)
    y, x = np.mgrid[-1:1:500j, -1:1:700j]
    scene.pixels *= (1 - 0.15 * (x**2 + y**2) + 0.05 * x)[..., None]
    assert_finds(scene.image(3), FIRST, SECOND, rel=0.03)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    "sheet", [box(14, 14, 672, 472), np.array([[45, 50], [640, 30], [655, 440], [30, 425]])]
)
def test_a_sheet_in_a_dark_frame_or_on_a_table(sheet, mode):
    scene = Scene((50, 38, 30)).paint(sheet, (235, 235, 230)).paint(FIRST).paint(SECOND)
    assert_finds(scene.image(2).convert(mode), FIRST, SECOND)


def test_holes_take_from_the_area_but_leave_the_outline():
    hole = disc(450, 220, 22)
    [whole] = leaves_in(Scene().paint(SECOND).image())
    [holed] = leaves_in(Scene().paint(SECOND).paint(hole, (240, 240, 238)).image())
    [spotted] = leaves_in(Scene().paint(SECOND).paint(hole, (200, 190, 110)).image())
    assert whole.area - holed.area == pytest.approx(area(hole), rel=0.05)
    np.testing.assert_allclose(holed.points, whole.points, atol=0.01)
    assert spotted.area == pytest.approx(whole.area, rel=0.002)


def test_leaves_cut_by_the_edge_or_a_border_are_flagged():
    scene = Scene().paint(blade(40, 200)).paint(blade(330, 250)).paint(blade(620, 250))
    scene.pixels[:, -15:] = 25
    flags = [x.flags for x in leaves_in(scene.image())]
    assert flags == [["cut by the edge"], [], ["cut by the edge"]]


def test_needles_straps_and_compound_leaves():
    needle, strap = blade(350, 60, 600, 12, 2), box(60, 120, 500, 30)
    scene = Scene().paint(needle).paint(strap).paint(box(100, 349, 500, 2))
    for x in range(150, 600, 100):
        scene.paint(blade(x, 292, 120, 45, 90)).paint(blade(x, 408, 120, 45, -90))
    found = sorted(x.area for x in leaves_in(scene.image(2)))
    assert found == pytest.approx(
        [area(needle), area(strap), 10 * area(blade(0, 0, 120, 45)) + 1000], rel=0.05
    )


@pytest.mark.parametrize("colour", [GREEN, BLACK])
def test_whole_leaves_near_the_edge_are_no_borders(colour):
    scene = Scene().paint(blade(350, 20, 640, 14, 0), colour)
    scene.paint(blade(350, 250, 640, 14, 0), colour)
    assert [x.flags for x in leaves_in(scene.image(2))] == [[], []]


@pytest.mark.parametrize("colour", [GREEN, BLACK, (120, 80, 40)])
def test_straight_needles_are_no_rulers(colour):
    scene = Scene().ruler(40, 420)
    for place in range(3):
        scene.paint(box(100, 100.4 + 80 * place, 300 + 30 * place, 6), colour)
    assert len(leaves_in(scene.image(2))) == 3


def test_light_that_fades_across_the_image_is_no_sheet():
    scene = pair()
    scene.pixels *= np.linspace(0.55, 1, 700)[:, None]
    assert_finds(scene.image(2), FIRST, SECOND)


def test_a_purple_leaf_beside_a_green_one():
    assert_finds(Scene().paint(FIRST).paint(SECOND, (90, 30, 100)).image(2), FIRST, SECOND)


def test_silhouettes_beside_a_red_marker_and_a_framed_label():
    scene = pair(colour=BLACK).paint(disc(560, 400, 40), (200, 20, 20))
    scene.paint(box(50, 380, 260, 90), BLACK).paint(box(53, 383, 254, 84), (240, 240, 238))
    found = assert_finds(scene.write("Plot 7", 70, 440).image(2), FIRST, SECOND)
    assert not any(x.flags for x in found)


def test_the_corners_of_a_turned_image_are_no_leaves():
    assert_finds(Scene().paint(SECOND, BLACK).image(2).rotate(15, Image.Resampling.BICUBIC), SECOND)


@pytest.mark.parametrize("marker", [box(560, 380, 80, 80), disc(600, 420, 45)])
@pytest.mark.parametrize("colour", [GREEN, (20, 20, 20), (210, 30, 30)])
def test_a_reference_gives_the_scale_and_is_no_leaf(marker, colour):
    image = pair().ruler(40, 420).paint(marker, colour).image(2)
    areas = [x.area / x.units_per_cm**2 for x in leaves_in(image, reference_area=4)]
    assert areas == pytest.approx(
        4 * np.array([area(FIRST), area(SECOND)]) / area(marker), rel=0.02
    )


def test_an_absent_or_ambiguous_reference_is_never_guessed():
    found = leaves_in(pair().image(), reference_area=4)
    assert [(x.units_per_cm, x.flags) for x in found] == [(None, ["no reference found"])] * 2
    two = pair().paint(box(560, 380, 80, 80), BLACK).paint(box(60, 380, 50, 50), BLACK)
    [problem] = read_leaves(encoded(two.image()), True, Reading(reference_area=4))
    assert "could be the reference" in problem.reason


@pytest.mark.parametrize("scene", [Scene(), Scene().dust(), Scene().ruler(100, 200), Scene(BLACK)])
def test_a_page_without_leaves_gives_none(scene):
    assert leaves_in(scene.image(3)) == []


def test_every_pixel_format_gives_the_same_leaf():
    cover = Scene().coverage(SECOND)[..., 0]
    grey, colour = Image.fromarray((255 * cover).astype(np.uint8)), Scene().paint(SECOND).image()
    black_cut_out = Image.merge("LA", [Image.new("L", grey.size), grey])
    deep = cv2.imencode(".png", np.asarray(colour)[..., ::-1].astype(np.uint16) * 257)[1].tobytes()
    for content in [
        encoded(Image.fromarray(cover > 0.5), "TIFF", compression="group4"),
        encoded(Image.fromarray((cover > 0.5).astype(np.uint8))),
        encoded(Image.fromarray((65535 * cover).astype(np.uint16))),
        encoded(Image.fromarray((4000 - 3000 * cover).astype(">u2")), "TIFF"),
        encoded(Image.fromarray(cover.astype(np.float32)), "TIFF"),
        encoded(black_cut_out),
        encoded(Image.merge("RGBA", [*Image.new("RGB", grey.size, GREEN).split(), grey])),
        encoded(colour.convert("RGBA")),
        encoded(colour.quantize(16)),
        encoded(colour.convert("CMYK"), "JPEG", quality=95),
        deep,
    ]:
        [found] = assert_finds(content, SECOND, rel=0.015)
        assert side_lengths(found.points).sum() == pytest.approx(
            side_lengths(SECOND).sum(), rel=0.015
        )


def test_pages_rotation_and_shrinking(monkeypatch):
    first, second = Scene().paint(FIRST).image(), Scene().paint(SECOND).image()
    pages = encoded(first, "TIFF", save_all=True, append_images=[second])
    assert [x.name for x in assert_finds(pages, FIRST, SECOND)] == ["", "page 2"]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    monkeypatch.setattr(images, "WORKING_PIXELS", 100_000)
    [upright] = assert_finds(encoded(first.rotate(90, expand=True), "JPEG", exif=exif), FIRST)
    np.testing.assert_allclose(upright.points.mean(axis=0), (170, 180), atol=4)


def test_the_curves_barely_depend_on_the_resolution_of_the_image():
    def curves(outline):
        return describe([outline], CurveRecipe(), 20)["euler_characteristic"]

    for size in (100, 300):
        scene = Scene(width=4 * size, height=4 * size).paint(size * (leaf(4) + 2))
        [found] = leaves_in(scene.image())
        assert np.mean(curves(found.points) == curves(leaf(4))) > 0.93


@pytest.mark.parametrize(
    ("kind", "dpi", "tags", "counts"),
    [
        ("JPEG", 300, {}, True),
        ("PNG", 600, {}, True),
        ("TIFF", 2400, {}, True),
        ("JPEG", 72, {}, False),
        ("PNG", 96, {}, False),
        ("JPEG", 300, {ExifTags.Base.ExposureTime: 0.01}, False),
        ("JPEG", 300, {ExifTags.Base.Make: "NIKON CORPORATION"}, False),
    ],
)
def test_only_a_scanners_resolution_counts(kind, dpi, tags, counts):
    exif = Image.Exif()
    exif.update(tags)
    options = {"exif": exif} if tags else {}
    content = encoded(
        Scene(width=120, height=90).paint(SMALL - (540, 65)).image(),
        kind,
        dpi=(dpi, dpi),
        **options,
    )
    assert leaves_in(content)[0].units_per_cm == (dpi / 2.54 if counts else None)
    assert leaves_in(content, pixels_per_cm=50)[0].units_per_cm == 50


def test_a_huge_image_is_refused_from_its_header():
    content = bytearray(encoded(Image.new("L", (8, 8))))
    content[16:24] = struct.pack(">II", 60_000, 60_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    [problem] = read_leaves(bytes(content), True, Reading())
    assert "60,000 x 60,000 pixels is past the limit of 150,000,000" in problem.reason


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF"])
def test_damaged_images(tmp_path, kind):
    sample = tmp_path / f"leaf.{kind}"
    sample.write_bytes(
        encoded(Scene(width=120, height=90).paint(SMALL - (540, 65)).image(), kind, dpi=(300, 300))
    )
    reading = Reading(max_pixels=4_000_000)
    assert_survives_damage(lambda path: read_leaves(read_bytes(path), True, reading), sample)


COUNTS = {"A1-01": 2, "A1-02": 1, "A123-01": 1, "A123-02": 2, "la_leaves": 5, "objects_300dpi": 4}
COUNTS |= {"potato_leaves": 3, "mult_leaves": 3, "16-3-083": 15, "16-4-320": 15}


@pytest.mark.parametrize("name", COUNTS)
def test_real_scans_give_the_published_counts_and_areas(data, name):
    [path] = (data / "leaves/scans").glob(f"*/{name}.*")
    expected = pd.read_csv(data / "leaves/scans/expected.csv").query("kind != 'reference'")
    expected = expected[expected["file"].str.contains(name)]
    is_photo = name == "la_leaves"
    scale = {"reference_area": 4} if is_photo else {}
    scale = scale or {"pixels_per_cm": next(iter(expected["px_per_cm"]), None)}
    found = leaves_in(path.read_bytes(), **scale)
    assert len(found) == COUNTS[name]
    assert sum("cut by the edge" in x.flags for x in found) == (name == "mult_leaves")
    for row in expected.itertuples():
        match = min(found, key=lambda x: np.hypot(*(x.points.mean(axis=0) - (row.x_px, row.y_px))))
        measured = match.area / match.units_per_cm**2
        assert measured == pytest.approx(row.area_cm2, rel=0.05 if is_photo else 0.02)
