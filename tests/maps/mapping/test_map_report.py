"""The maps in the report: projection, profiles, the preview, and the viewer in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyproj
import pytest
from made_maps import cell_areas, made_maps, save_maps

from leafscape.geo.grid import Grid
from leafscape.io import stores
from leafscape.io.tables import csv_bytes
from leafscape.maps.drawing import draw_layer, map_figure, parallels, project
from leafscape.maps.mapping import preview
from leafscape.maps.mapping.report import latitude_profile, map_sections
from leafscape.report.page import render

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


def write_step(maps, folder, records=None):
    """Lay out a folder as the maps step does, with no cluster."""
    folder.mkdir(exist_ok=True)
    ctx = SimpleNamespace(
        write_table=lambda name, frame: (folder / name).write_bytes(csv_bytes(frame)),
        map=lambda func, tasks, *_, shared: [func(task, **shared) for task in tasks],
        create_store=lambda name, *given, **named: stores.create_store(
            str(folder / name), *given, **named
        ),
    )
    preview.write_preview(ctx, save_maps(maps, folder, tile=30), records)
    return str(folder)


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


@pytest.fixture(scope="module")
def page(maps, cell, tmp_path_factory):
    place = {"lat": float(cell["lat"]), "lon": float(cell["lon"])}
    records = pd.DataFrame({"species": [HOSTILE_SPECIES, "NA"], **place, "sla": [9.0, 11.0]})
    folder = write_step(maps, tmp_path_factory.mktemp("maps"), records)
    return render("Maps", "", False, lambda: map_sections(folder))


@pytest.fixture(scope="module")
def seen(page, cell, tmp_path_factory):
    browser = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if browser is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium")
    x, y = EQUAL_EARTH(float(cell["lon"]), float(cell["lat"]))
    right, (bottom, top) = EQUAL_EARTH(180, 0)[0], EQUAL_EARTH([0, 0], [-60, 90])[1]
    reader = READER.replace("LAND", json.dumps([(x / right + 1) / 2, (top - y) / (top - bottom)]))
    folder = tmp_path_factory.mktemp("browser")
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
        draw_layer(ax, values, grid.lat[::-1], lons)
        pixels, (left, right, bottom, top) = ax.images[0].get_array(), ax.images[0].get_extent()
        x, y = EQUAL_EARTH(lon, lat)
        row, column = (y - bottom) / (top - bottom), (x - left) / (right - left)
        drawn = pixels[(row * pixels.shape[0]).astype(int), (column * pixels.shape[1]).astype(int)]
        np.testing.assert_allclose(drawn, lat + np.cos(np.radians(lon - 30)) * 50, atol=2)


def test_equal_areas_are_drawn_equal():
    lat, y, half_width = parallels()
    drawn = np.diff(y) * (half_width[1:] + half_width[:-1])
    np.testing.assert_allclose(drawn, 2 * np.pi * np.diff(np.sin(np.radians(lat))), rtol=1e-3)


def test_a_latitude_profile_is_the_mixture_of_its_cells(maps):
    row = maps.sel(lat=45)
    profile = latitude_profile(maps, "sla").set_index("lat").loc[45]
    variance = (row["sla_sd"] ** 2).mean() + row["sla_mean"].var()
    assert list(profile) == pytest.approx([float(row["sla_mean"].mean()), float(variance) ** 0.5])


def test_finer_maps_are_shown_as_coarser_mixtures(monkeypatch, tmp_path):
    monkeypatch.setattr(preview, "_GRID", Grid.at(12))
    fine = made_maps(3, traits=("sla",), names=PFTS)
    folder = write_step(fine, tmp_path)
    shown = preview.read_preview(folder)[0]
    weights = cell_areas(fine) * fine["sla_mean"].notnull()
    total, first, second = (
        (weights * moment).coarsen(lat=4, lon=4).sum()
        for moment in (1, fine["sla_mean"], fine["sla_mean"] ** 2 + fine["sla_sd"] ** 2)
    )
    np.testing.assert_allclose(
        shown["sla_sd"], (second / total - (first / total) ** 2) ** 0.5, 1e-5
    )
    viewer, note = map_sections(folder)[0].blocks
    assert viewer.data["rows"] == 15
    assert "cells of 3 degrees" in note.text
