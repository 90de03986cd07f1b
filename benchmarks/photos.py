"""Finding the leaves of 12-megapixel photos and of clean scans, on one thread.

Times are processor seconds, from the file's bytes to the outlines, the best of three. The peer is
the least that any program does: decoding, Otsu's threshold and OpenCV's contours. The field photos
are those in $LEAFSCAPE_DATA/cases/shapes/real; without them, a photo is simulated.
"""

import json
import time

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from leafscape.io.public import data_folder
from leafscape.shapes.outlines.readers.leaves import Reading, read_leaves
from leafscape.shapes.outlines.readers.outline import Outline
from leafscape.simulate.kernels.leaves import simulate_leaf, simulate_scan, species_traits


def simulated(cell, is_photo):
    rng = np.random.default_rng(0)
    leaves = [simulate_leaf(species_traits(0, family, 0), rng) for family in range(6)]
    pixels = simulate_scan(leaves, rng, cell)
    if is_photo:
        ground = cv2.resize(rng.integers(20, 70, (60, 80, 3), np.uint8), (4000, 3000))
        ground[300:, 350:][: pixels.shape[0], : pixels.shape[1]] = pixels
        light = np.linspace(0.7, 0.95, 4000, dtype=np.float32)[:, None]
        pixels = (ground * light + rng.integers(0, 8, ground.shape, np.uint8)).astype(np.uint8)
    return cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes()


def threshold(content):
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
    mask = cv2.threshold(pixels[..., 0], 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)[1]
    return cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]


def ours(content):
    return [leaf for leaf in read_leaves(content, True, Reading()) if isinstance(leaf, Outline)]


def timed(work, content):
    times = []
    for _ in range(3):
        start, found = time.process_time(), work(content)
        times.append(time.process_time() - start)
    return min(times), len(found)


def main():
    real = sorted((data_folder() / "cases/shapes/real").glob("board_*.jpg"))
    images = {path.name: path.read_bytes() for path in real}
    images = images or {"simulated photo": simulated(1100, is_photo=True)}
    images["simulated scan"] = simulated(800, is_photo=False)
    seconds, ratios = {}, {}
    with threadpool_limits(1):
        for name, content in images.items():
            (seconds[name], count), (least, _) = timed(ours, content), timed(threshold, content)
            ratios[name] = seconds[name] / least
            print(
                f"{name}: {count} leaves in {seconds[name]:.2f} s; a bare threshold {least:.2f} s"
            )
    scan = seconds.pop("simulated scan")
    result = {"photo_seconds": max(seconds.values()), "scan_seconds": scan}
    result["times_a_bare_threshold"] = max(ratios.values())
    print(json.dumps({name: round(value, 2) for name, value in result.items()}))


if __name__ == "__main__":
    main()
