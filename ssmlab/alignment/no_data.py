"""Find the pixels that show nothing of the scene, though no file or mask says so.

Their outline is the strongest edge in the image, and it moves with the camera and not with the scene.
"""

import cv2
import numpy as np

from ssmlab.alignment.transform import cell_centres

_SIDE = 400  # of the copy on which a frame is looked for
_LEAST_EDGE = 32  # pixels: over fewer, any small object's outline is about straight
_FILL_TOLERANCE = 0.03  # of the range of values: JPEG leaves a black border nearly, not exactly, black


def thinned(image: np.ndarray, side: int = _SIDE) -> np.ndarray:
    """Return some of the pixels, unblended, at most ``side`` along each axis."""
    shrink = max(1, max(image.shape) / side)
    size = [max(1, round(length / shrink)) for length in image.shape]
    x, y = np.moveaxis(np.rint(cell_centres(image.shape, size)).astype(int), -1, 0)
    return image[y, x]


def frame(image: np.ndarray) -> np.ndarray | None:
    """Return a small mask of the plain surround of an image in 0..1, or None if it has none.

    That is what lies beyond a straight edge (padding, or the corners that a turn left), or outside a circle (the field
    stop of a fundus camera, an endoscope or a microscope). The outline of an object on a plain ground is neither.
    """
    small = thinned(image)
    if min(small.shape) < 32:
        return None
    rim = np.concatenate([small[0], small[-1], small[:, 0], small[:, -1]])
    counts, edges = np.histogram(rim[np.isfinite(rim)], 64, (0, 1))
    if counts.max() < 0.1 * len(rim):
        return None
    fill = np.median(rim[(rim >= edges[counts.argmax()]) & (rim <= edges[counts.argmax() + 1])])
    content = cv2.morphologyEx(np.uint8(np.abs(small - fill) > _FILL_TOLERANCE), cv2.MORPH_OPEN, np.ones((3, 3)))
    not_plain = content | np.isnan(small)  # the edge of a mask is no sign of a frame
    outlines = cv2.findContours(not_plain, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    if not outlines:
        return None
    outline = max(outlines, key=cv2.contourArea)[:, 0]
    inner = outline[((outline > 0) & (outline < np.array(small.shape[::-1]) - 1)).all(1)].astype(float)
    points = cell_centres(small.shape, small.shape)
    beyond = [
        distance > -2.5
        for distance in (*_straight_edges(outline, inner, points), *_circle(inner, points))
        if _is_plain(content, distance > 3)
    ]
    surround = np.any(beyond, 0)
    return surround if beyond and not surround.all() and np.nanstd(small[~surround]) > _FILL_TOLERANCE else None


def _is_plain(content: np.ndarray, outside: np.ndarray) -> bool:
    """Whether no more than a caption stands ``outside``. Where that is most of the image, it is the subject instead."""
    share = 0.001 if outside.mean() > 2 / 3 else 0.1
    return bool(content[outside].sum() <= min(share * outside.sum(), 0.2 * content[~outside].sum()))


def _straight_edges(outline: np.ndarray, inner: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
    """For each long side of the convex hull that the outline follows, every point's distance beyond it."""
    corners = cv2.approxPolyDP(cv2.convexHull(outline), 1.0, True)[:, 0].astype(float)
    height, width = points.shape[:2]
    found, straight, perimeter = [], 0.0, 0.0
    for corner, end in zip(corners, np.roll(corners, -1, 0)):
        length = np.hypot(*(end - corner))
        middle = (corner + end) / 2
        if min(*middle, width - 1 - middle[0], height - 1 - middle[1]) < 1:  # the image's own edge
            continue
        perimeter += length
        if length < 0.1 * min(height, width):
            continue
        normal = np.array([end[1] - corner[1], corner[0] - end[0]]) / length
        normal *= np.sign((corner - corners.mean(0)) @ normal)
        crosses = all(min(x, y, width - 1 - x, height - 1 - y) <= 2 for x, y in (corner, end))
        follows = (np.abs((inner - corner) @ normal) < 1.5).sum() > 0.6 * np.abs(end - corner).max()
        if follows and (crosses or length > max(_LEAST_EDGE, 0.25 * min(np.ptp(corners, axis=0)))):
            found.append((points - corner) @ normal)
            straight += length
    return found if straight > 0.6 * perimeter else []  # a round outline has some flat stretches too


def _circle(inner: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
    """Every point's distance outside the circle that most of the outline follows, if there is one."""
    side, near = min(points.shape[:2]), inner
    if len(inner) < side / 2:
        return []
    for _ in range(6):
        *centre, rest = np.linalg.lstsq(np.c_[2 * near, np.ones(len(near))], np.square(near).sum(1))[0]
        radius = np.sqrt(max(0, rest + np.square(centre).sum()))
        misses = np.abs(np.linalg.norm(inner - centre, axis=1) - radius)
        near = inner[misses <= np.quantile(misses, 0.6)]
    if np.median(misses) > 0.01 * radius or not 0.35 * side < radius < side:
        return []
    return [np.linalg.norm(points - centre, axis=-1) - 0.98 * radius]
