"""Noise that neighbours share, as in a CT slice or a resampled image, is made nearly white by sharpening."""

import cv2
import numpy as np
import scipy  # its parts are imported on first use


def whitened(image: np.ndarray, sharpening: float) -> np.ndarray:
    """``(H, W)``, less ``sharpening`` times its Laplacian."""
    if not sharpening:
        return image
    return image - sharpening * cv2.Laplacian(image, -1, borderType=cv2.BORDER_REFLECT)


def unwhitened(image: np.ndarray, sharpening: float) -> np.ndarray:
    """The exact inverse of ``whitened``."""
    if not sharpening:
        return image
    rows, columns = (2 - 2 * np.cos(np.pi * np.arange(side) / side) for side in image.shape)
    return scipy.fft.idctn(scipy.fft.dctn(image) / (1 + sharpening * (rows[:, None] + columns)))
