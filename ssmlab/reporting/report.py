"""Print the results of some runs, and write them in every format."""

from collections.abc import Iterable
from pathlib import Path

import rich.box
from rich.console import Console
from rich.table import Column, Table

from ssmlab.io.files import write_file
from ssmlab.reporting.page import as_html
from ssmlab.reporting.results import Split, collect
from ssmlab.reporting.tables import as_csv, as_latex, as_markdown, footnotes, grid


def report(places: Iterable[Path], output: Path, split: Split = "test") -> None:
    comparisons, left_out = collect(places, split)
    console = Console(markup=False, highlight=False, emoji=False)
    for comparison in comparisons:
        header, *body = grid(comparison)
        widths = [max(map(len, [*title.split(), *cells])) for title, *cells in zip(header, *body)]
        columns = (Column(title, justify="right" if i else "left", width=widths[i]) for i, title in enumerate(header))
        table = Table(
            *columns, box=rich.box.SIMPLE_HEAD, collapse_padding=True, width=sum(widths) + 2 * len(widths) + 2
        )
        for line in body:
            table.add_row(*line)
        console.print(f"\n{comparison.title}", soft_wrap=True)
        console.print(table, crop=False)  # a narrow terminal wraps the lines, and never cuts a number short
        console.print("\n".join(f"  {note}" for note in footnotes(comparison)), soft_wrap=True)
    for reason in left_out:
        console.print(f"Left out: {reason}", soft_wrap=True)
    write_file(output / "table.md", as_markdown(comparisons))
    write_file(output / "table.csv", as_csv(comparisons))
    write_file(output / "table.tex", as_latex(comparisons))
    write_file(output / "report.html", as_html(comparisons, left_out))
    console.print(
        f"\nReport: {output / 'report.html'}, with table.md, table.csv and table.tex beside it", soft_wrap=True
    )
