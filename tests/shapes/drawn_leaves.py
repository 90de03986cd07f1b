"""Simulated outlines and scenes whose true areas are known."""

import io

import cv2
import numpy as np
from PIL import Image

from leafscape.shapes.outlines.kernels.geometry import signed_area
from leafscape.simulate.kernels.leaves import simulate_leaf, species_traits

GREEN = (58, 110, 44)


def leaf(seed, family=None):
    traits = species_traits(0, seed if family is None else family, 0)
    return simulate_leaf(traits, np.random.default_rng(seed))


def blade(x, y, length=200, width=100, degrees=30):
    """A pointed, ovate leaf about (x, y)."""
    angle = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    along = np.cos(angle)
    across = np.sin(angle) * np.abs(np.sin(angle)) ** 0.4 * (1 - 0.25 * along)
    turned = (length * along + 1j * width * across) / 2 * np.exp(1j * np.radians(degrees))
    return np.column_stack([turned.real + x, turned.imag + y])


def disc(x, y, radius):
    angle = np.linspace(0, 2 * np.pi, 300, endpoint=False)
    return np.column_stack([x + radius * np.cos(angle), y + radius * np.sin(angle)])


def box(left, top, width, height):
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * [width, height] + [left, top]


def area(points):
    return abs(signed_area(points))


class Scene:
    """An image painted with exact coverage at the edges."""

    def __init__(self, colour=(240, 240, 238), width=700, height=500):
        self.pixels = np.full((height, width, 3), colour, np.float32)

    def coverage(self, points):
        height, width = self.pixels.shape[:2]
        fine = np.zeros((4 * height, 4 * width), np.uint8)
        cv2.fillPoly(fine, [np.round(16 * (4 * points + 1.5)).astype(np.int32)], 255, shift=4)
        return cv2.resize(fine, (width, height), interpolation=cv2.INTER_AREA)[..., None] / 255

    def paint(self, points, colour=GREEN):
        self.pixels += self.coverage(points) * (np.array(colour) - self.pixels)
        return self

    def shade(self, points, darkness=0.4):
        self.pixels *= 1 - darkness * cv2.GaussianBlur(self.coverage(points), (0, 0), 4)[..., None]
        return self

    def write(self, text, x, y, colour=(20, 20, 20), size=1.6, weight=4):
        ink = np.zeros(self.pixels.shape[:2], np.uint8)
        cv2.putText(ink, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, 255, weight)
        self.pixels += ink[..., None] / 255 * (np.array(colour) - self.pixels)
        return self

    def ruler(self, left, top, colour=(205, 175, 95)):
        self.paint(box(left, top, 400, 40), colour)
        self.pixels[top : top + 14, left + 10 : left + 395 : 8] = 25
        return self

    def dust(self):
        for x, y, radius in np.random.default_rng(0).uniform((0, 0, 1), (700, 500, 4), (25, 3)):
            cv2.circle(self.pixels, (int(x), int(y)), int(radius), (70, 65, 60), -1)
        return self

    def image(self, noise=0):
        grain = np.random.default_rng(0).normal(0, noise, self.pixels.shape) if noise else 0
        return Image.fromarray((self.pixels + grain).clip(0, 255).round().astype(np.uint8))


def encoded(image, kind="PNG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def as_text(points, separator="\t"):
    return "".join(f"{x:.4f}{separator}{y:.4f}\n" for x, y in points)
