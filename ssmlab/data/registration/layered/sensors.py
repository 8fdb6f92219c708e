"""Draw how two made-up sensors see a scene. The first axis of each result is the view: moving, then fixed."""

from functools import cache

import numpy as np

from ssmlab.data.registration.layered.scenes import LAYERS, Motion, Scene
from ssmlab.data.restoration.degradations.settings import Random, log_uniform

FAULTS = ("stray", "fading", "shading", "shadow", "clip", "gamma", "blur", "grain", "noise", "jpeg")
_TONES = 7  # knots along each side of the table that turns two mixes of the colours into a grey
_RAMP = np.broadcast_to(np.linspace(-1, 1, _TONES), (_TONES, _TONES))


def draw_sensors(scene: Scene, side: int, random: Random) -> dict[str, np.ndarray]:
    """Return the settings that ``render`` takes. A fifth of the pairs are of one sensor, and a third are far apart."""
    same, hardness = random.random() < 0.2, min(1.0, random.uniform(0, 1.5))

    def each_view(drawn: np.ndarray) -> np.ndarray:
        return drawn[0] + (drawn - drawn[0]) * (0.1 if same else 1)

    def sometimes(share: float, low: float, high: float) -> np.ndarray:
        return np.exp(random.uniform(np.log(low), np.log(high), 2)) * (random.random(2) < share)

    mixes = np.stack([0.6 + random.normal(0, 0.5 * hardness, (2, 3)), random.normal(0, 1.2, (2, 3))], 1)
    wildness = hardness * random.random((2, 1, 1)) * [[[1]], [[0.4]]] if random.random() < 0.5 else np.zeros((2, 1, 1))
    wildness = random.permutation(wildness)
    tones = (1 - wildness) * _RAMP + wildness * random.normal(0, 0.9, (2, _TONES, _TONES))
    tones *= random.choice([-1, 1], (2, 1, 1))

    contrast = np.exp(random.normal(-0.7, 0.6, LAYERS) + random.normal(0, 0.2 + 0.5 * hardness, (2, LAYERS)))
    contrast *= np.where(random.random((2, LAYERS)) < 0.2 * hardness, -1, 1)
    brightness, slopes = random.normal(0, 0.5, (2, LAYERS)), random.normal(0, 0.002, (2, LAYERS, 2))
    brightness *= random.uniform(0.2, 1)
    if scene.alike.any():
        own = random.choice([-1, 1], (2, 1)) * random.uniform(0.4, 1.5, (2, 1))
        brightness = np.where(scene.alike, own + random.uniform(0, 0.25) * brightness, 0.6 * brightness)
        contrast = np.where(scene.alike, sometimes(1, 0.04, 0.6)[:, None], contrast)
    if not scene.layers.any():
        contrast[:, 0] = 0.8
    elif random.random() < (0.6 if scene.alike.any() else 0.15):  # a plain board, a sky, or the black round a scan
        contrast[:, 0] *= log_uniform((0.005, 0.2), random)
        brightness[:, 0] *= not scene.alike.any()
    zoom = np.exp(random.normal(-0.2, 0.4, LAYERS) + 2j * np.pi * random.random(LAYERS))
    zoom[0] = random.uniform(0.8, 1.1) * np.exp(1j * (random.normal(0, 0.1) + np.pi / 2 * random.integers(4)))
    shift = random.uniform(-60, 60, (LAYERS, 2)).view(complex)[:, 0] * (np.arange(LAYERS) > 0)
    textures = Motion(zoom, np.zeros(LAYERS, complex), shift)
    places = np.stack([textures.after(scene.motion.inverse()).matrices(), textures.matrices()])
    looks = np.concatenate([contrast[..., None], brightness[..., None], slopes], -1)

    faults = {
        "stray": sometimes(0.5 * hardness, 0.03, 0.4),
        "fading": sometimes(0.7, 0.3, 1.2) * hardness,
        "shading": sometimes(0.7, 0.01, 0.25),
        "shadow": sometimes(0.3, 0.05, 0.5),
        "clip": sometimes(0.3, 0.03, 0.35),
        "gamma": np.exp(random.normal(0, 0.25, 2)),
        "blur": sometimes(1, 0.25, 0.8) + sometimes(0.25 * hardness, 0.4, 2.5) + sometimes(0.25, 0.3, 1)[0],
        "grain": sometimes(0.3, 0.01, 0.15),
        "noise": sometimes(0.8, 0.002, 0.04),
        "jpeg": sometimes(0.25, 0.003, 0.03),
    }
    edges = np.exp(2j * np.pi * random.random((2, 2)))
    room = np.where(random.random((2, 2)) < [[0.25], [0.08]], random.uniform(0.25, 0.55, (2, 2)), 1) * side
    corners = random.integers(side, size=(2, 2))
    return {
        "mixes": each_view(mixes),
        "tones": each_view(tones),
        "surfaces": np.concatenate([places, each_view(looks)], -1),
        "faults": np.stack([faults[name] for name in FAULTS], -1),
        "light": random.standard_normal((2, 2, 5, 5)),
        "sun": np.tile(random.normal(0, 6, 2), (2, 1)),
        "edges": np.stack([-edges.real, -edges.imag, room], -1),
        "noise": np.stack([_noise(2 * side)[top : top + side, left : left + side] for top, left in corners]),
    }


@cache
def _noise(side: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((side, side)).astype(np.float16)
