"""How each score is titled and rounded, wherever it is shown."""

from collections.abc import Mapping
from typing import NamedTuple


class Column(NamedTuple):
    """``better`` is 1 if higher is better, and -1 if lower is. A ``fraction`` is never above 1 before its scale."""

    title: str
    digits: int = 4
    scale: float = 1.0
    better: int = 0
    fraction: bool = False


COLUMNS = {
    "psnr": Column("PSNR (dB)", 2, better=1),
    "ssim": Column("SSIM", better=1, fraction=True),
    "lpips": Column("LPIPS", better=-1),
    "dice": Column("Dice (%)", 2, 100, better=1, fraction=True),
    "hd95": Column("HD95 (px)", 2, better=-1),
    "mse": Column("MSE (1e-4)", 2, 1e4, better=-1, fraction=True),
    "ncc": Column("NCC", better=1, fraction=True),
    "epe": Column("End-point error (px)", 2, better=-1),
    "tre": Column("Landmark error (px)", 2, better=-1),
    "rtre": Column("rTRE (%)", 2, 100, better=-1, fraction=True),
    "mean_rtre": Column("Mean rTRE (%)", 2, 100, better=-1, fraction=True),
    "done": Column("Done (%)", 1, 100, better=1, fraction=True),
    "improved": Column("Improved (%)", 1, 100, better=1, fraction=True),
    "robustness": Column("Robustness (%)", 1, 100, better=1, fraction=True),
    "folded": Column("Folded (%)", 3, 100, better=-1, fraction=True),
    "sdlogj": Column("SDlogJ", 3, better=-1),
    "dissimilarity": Column("dissimilarity", 5, better=-1),
    "reconstruction": Column("reconstruction error", 6, better=-1),
    "mi_share_x": Column("MI's share of the variance, moving", 3),
    "mi_share_y": Column("MI's share of the variance, fixed", 3),
    "md_share_x": Column("MD's share of the variance, moving", 3),
    "md_share_y": Column("MD's share of the variance, fixed", 3),
    "mi_correlation": Column("correlation of the two MIs", 3),
    "image_correlation": Column("correlation of the two images", 3),
}


def column_of(key: str) -> Column:
    return COLUMNS.get(key.removeprefix("input_").removeprefix("refined_"), Column(key))


def title_of(key: str, titles: Mapping[str, str] | None = None) -> str:
    """``titles`` are a task's own."""
    if titles and titles.get(key, key) != key:
        return titles[key]
    return ("refined " if key.startswith("refined_") else "") + column_of(key).title


def format_score(key: str, value: float, sign: str = "") -> str:
    """
    >>> format_score("input_dice", 0.83444)
    '83.44'
    """
    column = column_of(key)
    return f"{value * column.scale:{sign}.{column.digits}f}"
