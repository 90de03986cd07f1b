"""The maps in the report: projection, profiles, the preview, and the viewer in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pyproj
import pytest
from made_maps import made_maps

from leafscape.geo.grid import Grid
from leafscape.maps.drawing import draw_layer, map_figure, parallels, project
from leafscape.maps.mapping.report import latitude_profile
from leafscape.maps.mapping.viewer import shown_layers, viewer
from leafscape.report.blocks import Section
from leafscape.report.page import assemble, draw

HOSTILE_SPECIES = '=</script><img src=x onerror="window.attacked=1"><!-- $\\frac{$'
HOSTILE_PFT = "<svg onload=window.attacked=2>'\"&amp;\u2028</script>"
PFTS = ["tree", HOSTILE_PFT, "grass"]
EQUAL_EARTH = pyproj.Proj("+proj=eqearth +R=1")
# Acts as a reader would, once the viewer is up, and leaves what it saw in the page.
READER = """<script>
const errors = [];
addEventListener("error", (event) => errors.push(event.message));
addEventListener("unhandledrejection", (event) => errors.push(String(event.reason)));
addEventListener("viewer-ready", () => {
  const find = (selector) => document.querySelector(`.viewer ${selector}`), map = find(".map");
  const set = (name, value) => {
    find(`[name=${name}]`).value = value;
    find(`[name=${name}]`).dispatchEvent(new Event("change"));
  };
  const click = ([across, down]) => {
    const box = map.getBoundingClientRect();
    const at = { clientX: box.left + across * box.width, clientY: box.top + down * box.height };
    map.dispatchEvent(new MouseEvent("click", at));
  };
  const seen = {}, look = (name) => seen[name] = {
    summary: find(".summary").textContent,
    records: find(".records").textContent,
    rows: [...find("tbody").rows].map((row) => [...row.cells].map((cell) => cell.textContent)),
    pictures: [map, find(".density")].map((canvas) => canvas.toDataURL().length),
  };
  click(LAND); look("clicked");
  set("layer", "sla_sd_reduction"); look("layer");
  set("trait", "signed"); look("trait");
  find("[name=in]").click(); find("[name=in]").click(); click([0.5, 0.5]); look("zoomed");
  set("lat", -50); set("lon", 270); look("sea");
  setTimeout(() => {
    const out = document.createElement("pre");
    out.textContent = JSON.stringify({ ...seen, errors, attacked: window.attacked ?? 0 });
    document.body.replaceChildren(out);
  }, 200);
});
</script>"""


@pytest.fixture(scope="module")
def maps():
    return made_maps(traits=("sla", "signed"), names=PFTS)


@pytest.fixture(scope="module")
def cell(maps):
    """A cell away from the centre of the projection, in which every PFT grows."""
    crowded = (
        (maps["pft_fraction"] > 0.05).all("pft") & (maps["lat"] > 20) & (abs(maps["lon"] - 45) < 10)
    )
    row, column = np.argwhere(crowded.values)[0]
    return maps.isel(lat=row, lon=column)


def page_of(maps, cell):
    place = {"lat": [float(cell["lat"])], "lon": float(cell["lon"]), "records": 2}
    sites = pd.DataFrame(place | {"trait": "sla", "species": f"{HOSTILE_SPECIES}; NA"})
    land = maps["sla_mean"].notnull().values
    hatched = dict.fromkeys(maps.attrs["traits"], land & (maps["lat"].values[:, None] > 40))
    shown = viewer(maps, shown_layers(maps), sites, land, land & (maps["lon"].values < 0), hatched)
    return assemble("Maps", "", False, draw(lambda: [Section("Explore", [shown])], False))


@pytest.fixture(scope="module")
def page(maps, cell):
    return page_of(maps, cell)


@pytest.fixture(scope="module")
def seen(page, cell, tmp_path_factory):
    x, y = EQUAL_EARTH(float(cell["lon"]), float(cell["lat"]))
    right, (bottom, top) = EQUAL_EARTH(180, 0)[0], EQUAL_EARTH([0, 0], [-60, 90])[1]
    click = [(x / right + 1) / 2, (top - y) / (top - bottom)]
    return browse(page, click, tmp_path_factory.mktemp("browser"))


def browse(page, click, folder):
    browser = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if browser is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium")
    reader = READER.replace("LAND", json.dumps(click))
    (folder / "report.html").write_text(page.replace("<body>", f"<body>{reader}"), "utf-8")
    offline = "no-first-run disable-background-networking disable-component-update disable-sync"
    flags = f"headless no-sandbox disable-gpu disable-quic {offline} window-size=1200,900 dump-dom"
    command = [browser, *(f"--{flag}" for flag in flags.split()), "--virtual-time-budget=60000"]
    command += [f"--user-data-dir={folder / 'profile'}", (folder / "report.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180)
    found = re.search(r"<body><pre>(.*)</pre>", shown.stdout, re.DOTALL)
    assert found, f"the viewer did not start: {shown.stderr[-2000:]}"
    return json.loads(html.unescape(found[1]))


def numbers_in(summary):
    return [float(number) for number in re.findall(r" (-?[\d.]*\d)", summary.partition(":")[2])]


def test_a_click_shows_the_cells_distribution_by_pft(seen, cell):
    clicked, stored = seen["clicked"], [float(cell["sla_mean"]), float(cell["sla_sd"])]
    assert clicked["summary"].startswith(f"{cell['lat']:g}° N, {cell['lon']:g}° E")
    assert numbers_in(clicked["summary"]) == pytest.approx(stored, 0.02)
    assert len(clicked["rows"]) == len(PFTS)
    for name, share, mean, span in clicked["rows"]:
        own = cell.isel(pft=PFTS.index(name))
        centre, spread = float(own["sla_log_mean"]), float(own["sla_log_sd"])
        assert float(share.rstrip("%")) == pytest.approx(100 * float(own["pft_fraction"]), abs=0.6)
        assert float(mean) == pytest.approx(np.exp(centre + spread**2 / 2), 0.02)
        ends = np.exp(centre + spread * np.array([-1.96, 1.96]))
        assert [float(end) for end in span.split(" to ")] == pytest.approx(ends, 0.03)


def test_trait_layer_and_zoom_can_be_switched(seen, cell):
    reduction, signed = float(cell["sla_sd_reduction"]), float(cell["signed_mean"])
    assert numbers_in(seen["layer"]["summary"])[-1] == pytest.approx(reduction, abs=0.006)
    assert numbers_in(seen["trait"]["summary"])[0] == pytest.approx(signed, abs=0.01)
    clicked, layer, trait = (seen[name]["pictures"] for name in ("clicked", "layer", "trait"))
    assert layer[0] != clicked[0] and layer[1] == clicked[1] and trait[1] != layer[1]
    assert seen["zoomed"]["summary"] == seen["trait"]["summary"]
    assert seen["zoomed"]["pictures"][0] != trait[0]
    assert seen["sea"]["summary"] == "51° S, 87° W: no mapped vegetation."
    assert seen["errors"] == []


def test_hostile_names_stay_text(seen, page):
    assert seen["attacked"] == 0
    assert (
        f"cell: 2. Species recorded here include {HOSTILE_SPECIES}; NA."
        in seen["clicked"]["records"]
    )
    assert HOSTILE_PFT in [row[0] for row in seen["clicked"]["rows"]]
    assert not re.search(r"(src|href)=\"(?!data:|#)|https?://", page)


def test_each_place_is_drawn_where_pyproj_puts_it():
    lat, lon = np.random.default_rng(0).uniform([-58, -179], [80, 179], (200, 2)).T
    np.testing.assert_allclose(project(lat, lon % 360), EQUAL_EARTH(lon, lat), atol=1e-4)
    grid = Grid.at(1)
    for lons in (grid.lon, grid.lon + 180):
        values = grid.lat[::-1, None] + np.cos(np.radians(lons - 30)) * 50
        ax = map_figure()[1][0, 0]
        draw_layer(ax, values, grid.lat[::-1], lons, palette="gray", limits=(-150, 150))
        pixels, (left, right, bottom, top) = ax.images[0].get_array(), ax.images[0].get_extent()
        x, y = EQUAL_EARTH(lon, lat)
        row, column = (y - bottom) / (top - bottom), (x - left) / (right - left)
        drawn = pixels[(row * pixels.shape[0]).astype(int), (column * pixels.shape[1]).astype(int)]
        expected = lat + np.cos(np.radians(lon - 30)) * 50
        np.testing.assert_allclose(drawn[:, 0] / 255 * 300 - 150, expected, atol=3.5)


def test_equal_areas_are_drawn_equal():
    lat, y, half_width = parallels()
    drawn = np.diff(y) * (half_width[1:] + half_width[:-1])
    np.testing.assert_allclose(drawn, 2 * np.pi * np.diff(np.sin(np.radians(lat))), rtol=1e-3)


def test_a_latitude_profile_is_the_mixture_of_its_cells(maps):
    row = maps.sel(lat=45)
    profile = latitude_profile(maps, "sla").set_index("lat").loc[45]
    variance = (row["sla_sd"] ** 2).mean() + row["sla_mean"].var()
    assert list(profile) == pytest.approx([float(row["sla_mean"].mean()), float(variance) ** 0.5])


def test_a_region_across_the_date_line_is_viewed_alone(maps, tmp_path):
    region = maps.assign_coords(lon=maps["lon"] % 360).sel(lat=[3, 9, 15], lon=[171, 177, 183, 189])
    cell = region.sel(lat=15, lon=183)
    seen = browse(page_of(region, cell), [0.58, 0.1], tmp_path)
    assert seen["clicked"]["summary"].startswith("15° N, 177° W")
    assert numbers_in(seen["clicked"]["summary"])[0] == pytest.approx(cell["sla_mean"].item(), 0.02)
    assert "outside the map" in seen["sea"]["summary"] and seen["errors"] == []


def test_pictures_have_a_coast_and_mark_what_is_doubtful():
    grid = Grid.at(1, region=(0, 30, 160, -160))
    land = np.broadcast_to(grid.lon < 190, grid.shape)
    north, middle = (land & (abs(grid.lat - at) < 5)[:, None] for at in (25, 15))
    ax, values = map_figure()[1][0, 0], np.where(land, 0.5, np.nan)
    style = {"palette": "gray", "limits": (0, 1), "land": land, "faded": middle, "hatched": north}
    place = draw_layer(ax, values, grid.lat, grid.lon, **style)
    assert np.nanmean(ax.lines[0].get_xdata()) == pytest.approx(place(0, -170)[0])
    picture = ax.images[0].get_array()
    plain, faded, hatched = (band[2:-2, :50, 0] for band in np.array_split(picture, 3))
    assert (plain == 128).all() and (faded > 180).all()
    assert (hatched < 60).mean() == pytest.approx(0.2, abs=0.02)
    assert not picture[:, -10:, 3].any()
