"""Synthetic pairs of layers that move apart and hide each other, each side seen by a made-up sensor.

A loader's worker only draws a scene, which is quick. ``render`` makes the pixels of a whole batch on its device.
"""

from ssmlab.data.registration.layered.photos import LayeredPhotos
from ssmlab.data.registration.layered.rendering import Rendered, render

__all__ = ["LayeredPhotos", "Rendered", "render"]
