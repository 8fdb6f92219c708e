"""What a row costs: the columns that tables show, and the count of its arithmetic at another size."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ssmlab.errors import UserError
from ssmlab.reporting.results import Comparison, Row

_MOST_SIDE = 16384


class Cost(NamedTuple):
    """A column. In its titles ``{counted}`` and ``{timed}`` stand for the image's size."""

    title: str
    short_title: str
    digits: int
    figure: Callable[[Row], float]  # 0 where it is not known

    def text(self, row: Row) -> str:
        return f"{self.figure(row):.{self.digits}f}" if self.figure(row) else ""


COSTS = {
    "seeds": Cost("Seeds", "Seeds", 0, lambda row: len(row.runs)),
    "parameters": Cost("Parameters (M)", "Params (M)", 3, lambda row: row.record.parameters / 1e6),
    "macs": Cost(
        "G multiply-accumulates at {counted} without scans",
        "GMACs w/o scans",
        2,
        lambda row: row.record.multiply_accumulates / 1e9,
    ),
    "macs_with_scans": Cost("With scans", "GMACs with scans", 2, lambda row: row.all_multiply_accumulates / 1e9),
    "time": Cost("Time at {timed} (ms)", "Time (ms)", 1, lambda row: row.inference_seconds * 1000),
    "memory": Cost("Memory at {timed} (MB)", "Memory (MB)", 1, lambda row: row.record.inference_bytes / 1e6),
    "training": Cost("Training (min)", "Training (min)", 1, lambda row: row.minutes),
    "cpu_time": Cost("CPU time (min)", "CPU time (min)", 1, lambda row: row.cpu_minutes),
}


def cost_columns(comparison: Comparison) -> dict[str, list[str]]:
    """Return the cells by column. A test run has no training time, and a classical method has no size either."""
    sizes = {"counted": comparison.counted_at, "timed": f"{comparison.cost_size} px"}
    cells = {cost.title.format(**sizes): [cost.text(row) for row in comparison.rows] for cost in COSTS.values()}
    return {title: column for title, column in cells.items() if any(column)}


def recounted(comparisons: Sequence[Comparison], size: Sequence[int], network: str | None = None) -> list[Comparison]:
    """Count each row's multiply-accumulates again, for an input of another size.

    Args:
        size: The width and the height, or one side for both.
        network: The classes of the user's own networks, as ``ssmlab.load`` takes them.
    """
    if len(size) > 2 or not all(0 < side <= _MOST_SIDE for side in size):
        raise UserError(f"`size` takes a side, or a width and a height, of 1 to {_MOST_SIDE} pixels.")
    width, height = size[0], size[-1]
    rows = [row for comparison in comparisons for row in comparison.rows if row.record.multiply_accumulates]
    counts: dict[object, tuple[int, int]] = {}
    for row in sorted(rows, key=lambda row: row.record.mode == "test"):  # a training's folder holds its model
        model = row.record.model_variant or id(row)
        counts[model] = counts.get(model) or _count(row, width, height, network)
        for run in row.runs:
            run.record.multiply_accumulates, run.record.scan_multiply_accumulates = counts[model]
    return [replace(comparison, counted_size=(width, height)) for comparison in comparisons]


def _count(row: Row, width: int, height: int, classes: str | None) -> tuple[int, int]:
    import torch  # a report needs it for nothing else

    from ssmlab.metrics.cost import count_parameters, multiply_accumulates
    from ssmlab.store.model import read_model

    folder = row.runs[0].folder
    place = folder.model if row.record.mode == "train" else str(folder.read_config().get("checkpoint"))
    try:
        model = read_model(place, classes)
        network = model.build(model.needed(classes))
    except UserError as error:
        raise UserError(f"`size` needs the network of {row.label}. {error}") from error
    if count_parameters(network) != row.record.parameters:
        raise UserError(f"{place} is no longer the model that {folder.path} tested. Test it again, or omit `size`.")
    channels = [model.card.inputs.channels] if row.record.task == "restoration" else [1, 1]
    inputs = [torch.zeros(()).expand(1, count, height, width) for count in channels]
    try:
        return multiply_accumulates(network, *inputs)
    except Exception as error:  # a user's network may raise anything
        reason = str(error).partition("\n")[0]
        raise UserError(f"Cannot count {row.label} at {width}x{height}: {reason}. Give another `size`.") from error
