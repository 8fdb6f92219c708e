"""Plot what runs logged."""

import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

History = Sequence[Mapping[str, float]]


def plot_curves(groups: Mapping[str, Sequence[History]], keys: Sequence[str]) -> bytes:
    """A PNG with a plot for each key, a line for each run and a colour for each group of runs."""
    columns = min(3, len(keys))
    rows = -(-len(keys) // columns)
    across = max(1, min(len(groups), 40 * columns // (8 + max(map(len, groups)))))  # entries in a line of the legend
    height = 2.9 * rows + (below := 0.2 + 0.21 * -(-len(groups) // across))
    figure = Figure(figsize=(4.2 * columns, height))
    # Fixed margins, as a layout engine would draw everything twice, at the end of every run.
    figure.subplots_adjust(0.19 / columns, (below + 0.4) / height, 1 - 0.04 / columns, 1 - 0.35 / height, 0.28, 0.42)
    legend = {}
    for index, key in enumerate(keys):
        axes = figure.add_subplot(rows, columns, index + 1, xlabel="step")
        axes.set_title(key, parse_math=False, y=1)
        axes.locator_params(nbins=5)
        axes.grid(alpha=0.3)
        for colour, (label, histories) in enumerate(groups.items()):
            for history in histories:
                points = [(row["step"], row[key]) for row in history if key in row]
                if points:
                    (legend[label],) = axes.plot(
                        *zip(*points), f"C{colour % 10}", marker="." if len(points) < 30 else ""
                    )
    if len(legend) > 1:
        drawn = figure.legend(legend.values(), legend, loc="lower center", ncols=across)
        for text in drawn.get_texts():
            text.set_parse_math(False)
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100)
    return file.getvalue()
