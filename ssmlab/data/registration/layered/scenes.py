"""Draw the layers of a scene: their outlines, and how each one moves from the fixed view to the moving one.

Points are complex numbers, x + iy, in pixels from the centre of the view. Layer 0 is the background.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ssmlab.data.restoration.degradations.settings import Random, log_uniform

LAYERS = 13
FINE = 2  # samples along a pixel's side, so that outlines are not jagged
_CORNERS = 24
_AROUND = np.linspace(0, 2 * np.pi, _CORNERS, endpoint=False)
_WAVES = np.exp(1j * np.arange(2, 7)[:, None] * _AROUND)
_KINDS = {"rosette": 0.3, "objects": 0.25, "parallax": 0.15, "one piece": 0.3}


class Motion(NamedTuple):
    """Affine maps, one for each layer: z goes to ``turn * z + skew * conj(z) + shift``."""

    turn: np.ndarray
    skew: np.ndarray
    shift: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.turn[:, None] * points + self.skew[:, None] * points.conj() + self.shift[:, None]

    def after(self, first: "Motion") -> "Motion":
        return Motion(
            self.turn * first.turn + self.skew * first.skew.conj(),
            self.turn * first.skew + self.skew * first.turn.conj(),
            self(first.shift[:, None])[:, 0],
        )

    def inverse(self) -> "Motion":
        area = np.abs(self.turn) ** 2 - np.abs(self.skew) ** 2
        turn, skew = self.turn.conj() / area, -self.skew / area
        return Motion(turn, skew, -turn * self.shift - skew * self.shift.conj())

    def matrices(self) -> np.ndarray:
        """``(layers, 6)``: the two rows of each one's 2x3 matrix."""
        columns = np.stack([self.turn + self.skew, 1j * (self.turn - self.skew), self.shift], -1)
        return np.concatenate([columns.real, columns.imag], -1)


class Scene(NamedTuple):
    layers: np.ndarray  # (2, FINE * side, FINE * side): the layer in front, in the moving and in the fixed view
    motion: Motion
    bends: np.ndarray  # (2,): the size in pixels of the long and the short waves of a smooth field over all layers
    alike: np.ndarray  # (LAYERS,): the layers that are of one material


def draw_scene(side: int, random: Random) -> Scene:
    """Draw leaves about a stem, loose objects, objects at several depths, or a scene that moves in one piece."""
    kind = list(_KINDS)[random.choice(len(_KINDS), p=list(_KINDS.values()))]
    outlines, centres = _objects(side, random)
    shown, alike = random.random(LAYERS) < random.uniform(0.1, 1.1), np.full(LAYERS, random.random() < 0.15)
    strength = log_uniform((0.15, 1.3), random)
    motion = _about(centres, strength * np.array([0.1, 0.12, 0.06, 7]), random)
    moves = random.random(LAYERS) < random.uniform(0.3, 1.5)
    if kind == "rosette" or (kind == "one piece" and random.random() < 0.15):
        alike = np.arange(LAYERS) > 3  # the others lie still behind the leaves
        leaves, swaying = _rosette(side, random)
        outlines[alike], motion, moves = leaves[alike], swaying, alike
        outlines[2:4] += leaves[0, :1] - centres[2:4, None]  # a pot, or soil
        shown = random.random(LAYERS) < np.where(alike, random.uniform(0.35, 1), 0.4)
    elif kind == "one piece" and random.random() < 0.6:  # the photo alone
        shown, alike = np.zeros((2, LAYERS), bool)
    if kind == "parallax":  # nearer layers are drawn later, and shift further
        shift = 14 * strength * np.sort(random.random(LAYERS)) * _directions(random, 1)
        motion, moves = _about(centres, np.array([0.01, 0.01, 0.01, 0]) * strength, random), shown
        motion = motion._replace(shift=motion.shift + shift)
    moves = moves & (np.arange(LAYERS) > 0) & (kind != "one piece")
    motion = Motion(np.where(moves, motion.turn, 1), motion.skew * moves, motion.shift * moves)

    bends = np.array([log_uniform((0.4, 6), random), log_uniform((0.2, 1.6), random)]) * (random.random(2) < [0.5, 0.3])
    error = np.array([0.02, 0.02, 0.012, 2.5]) * log_uniform((0.1, 1.8), random) * (random.random() < 0.65)
    if kind == "one piece" and random.random() < 0.4:
        bends, error = 0 * bends, 0.05 * error
    motion = Motion(*(part[:1] for part in _about(np.zeros(LAYERS), error, random))).after(motion)

    # Two sensors never see quite one outline, and things that move also change their shape.
    change = (log_uniform((0.05, 0.5), random) + moves * random.uniform(0, 1.2))[:, None] * _ripples(random, 2)
    views = motion(outlines + change), outlines
    seen = shown & (random.random((2, LAYERS)) > 0.03)
    return Scene(np.stack([_painted(*view, side) for view in zip(views, seen)]), motion, bends, alike)


def _normal(random: Random, *shape: int) -> np.ndarray:
    return random.standard_normal((*shape, 2)).view(complex)[..., 0]


def _directions(random: Random, count: int = LAYERS) -> np.ndarray:
    return np.exp(2j * np.pi * random.random(count))


def _ripples(random: Random, parts: int = 1) -> np.ndarray:
    """``(LAYERS, _CORNERS)``: smooth noise round each outline. With two ``parts`` it is complex."""
    waves = (_normal(random, parts, LAYERS, len(_WAVES)) / np.arange(1, 1 + len(_WAVES)) @ _WAVES).real
    return waves[0] + 1j * waves[1] if parts == 2 else waves[0]


def _about(pivots: np.ndarray, spreads: np.ndarray, random: Random) -> Motion:
    """Random motions about these points. ``spreads`` are those of the growth, the turn, the skew and the shift."""
    growth, angle = spreads[:2, None] * random.standard_normal((2, LAYERS))
    turn, (skew, shift) = np.exp(growth + 1j * angle), spreads[2:, None] * _normal(random, 2, LAYERS)
    return Motion(turn, skew, pivots + shift - turn * pivots - skew * pivots.conj())


def _objects(side: int, random: Random) -> tuple[np.ndarray, np.ndarray]:
    """The outlines and centres of blobs, boxes and bars. Those behind tend to be larger."""
    blobs = np.exp(1j * _AROUND + random.uniform(0, 0.2, (LAYERS, 1)) * _ripples(random))
    boxes = np.exp(1j * _AROUND) / np.maximum(np.abs(np.cos(_AROUND)), np.abs(np.sin(_AROUND)))
    shapes = np.where(random.random((LAYERS, 1)) < random.uniform(0, 0.7), boxes, blobs)
    radius = log_uniform((7, 30), random) * np.exp(random.normal(np.linspace(0.5, -0.4, LAYERS), 0.4))
    length = np.exp(np.abs(random.normal(0, 0.25, LAYERS)) + (random.random(LAYERS) < 0.15))
    shapes = radius[:, None] * (shapes.real * length[:, None] + 1j * shapes.imag / length[:, None])
    centres = side * (random.uniform(-0.5, 0.5, LAYERS) + 1j * random.uniform(-0.5, 0.5, LAYERS))
    return centres[:, None] + shapes * _directions(random)[:, None], centres


def _rosette(side: int, random: Random) -> tuple[np.ndarray, Motion]:
    """The outlines of blades on stalks about one stem, and how they sway, grow and tilt. The young ones lie on top."""
    stem = 0.12 * side * _normal(random, 1)
    reach = log_uniform((35, 130), random) * np.linspace(1.3, 0.3, LAYERS) * random.uniform(0.7, 1.2, LAYERS)
    blade, width = (random.uniform(*ends, (LAYERS, 1)) for ends in ((0.25, 0.48), (0.45, 1.0)))
    around = np.linspace(0.1 - np.pi, np.pi - 0.1, _CORNERS - 2)
    rim = np.exp(1j * around + random.uniform(0, 0.07) * _ripples(random)[:, 2:])
    taper = 1 - random.uniform(-0.1, 0.35, (LAYERS, 1)) * rim.real
    shapes = np.zeros((LAYERS, _CORNERS), complex)
    shapes[:, 1:-1] = 1 - blade + blade * (rim.real + 1j * width * taper * rim.imag)
    shapes[:, [0, -1]] = [-0.02j, 0.02j]
    shapes += 1j * random.normal(0, 0.1, (LAYERS, 1)) * shapes.real**2
    heading = _directions(random, 1) * np.exp(1j * random.normal(2.4 * np.arange(LAYERS), 0.3))
    strength = log_uniform((0.3, 1.5), random)
    sway = _about(np.repeat(stem, LAYERS), strength * np.array([0.06, 0.11, 0.045, 1.5]), random)
    growth = np.exp(strength * random.normal(0, 0.1) * np.linspace(0, 1.6, LAYERS))
    grown = Motion(growth + 0j, np.zeros(LAYERS, complex), stem * (1 - growth))
    return stem + shapes * (reach * heading)[:, None], sway.after(grown)


def _painted(outlines: np.ndarray, shown: np.ndarray, side: int) -> np.ndarray:
    layers, bits = np.zeros((FINE * side, FINE * side), np.uint8), 4
    corners = (np.stack([outlines.real, outlines.imag], -1) + side / 2) * FINE - 0.5
    corners = np.rint(corners * math.exp2(bits)).astype(np.int32)
    for layer in np.flatnonzero(shown[1:]) + 1:
        cv2.fillPoly(layers, [corners[layer]], int(layer), cv2.LINE_8, bits)
    return layers
