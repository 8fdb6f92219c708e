"""A comparison as a grid of text, and that grid as Markdown and LaTeX. CSV gets the unrounded numbers."""

import re
from collections.abc import Sequence
from typing import Any

from ssmlab.io.files import csv_text
from ssmlab.reporting.columns import format_score, title_of
from ssmlab.reporting.results import Comparison, Row

_HEADLINES = ("psnr", "dice", "epe", "mse", "ncc", "ssim", "folded", "refined_dice", "refined_epe")
_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "\n": " ",
}


def _keys(comparison: Comparison) -> list[str]:
    found = dict.fromkeys(key for row in comparison.rows for key in row.runs[0].scores)
    return [key for key in _HEADLINES if key in found] or [key for key in found if not key.startswith("input_")]


def _cell(row: Row, key: str) -> str:
    score = row.score(key)
    return "" if score is None else " ± ".join(format_score(key, value) for value in score if value is not None)


def _costs(row: Row) -> list[str]:
    """A test run has no training time, and a classical method has no size either."""
    figures = ((row.record.parameters / 1e6, 3), (row.record.multiply_accumulates / 1e9, 2), (row.minutes, 1))
    return [str(len(row.runs)), *(f"{figure:.{digits}f}" if figure else "" for figure, digits in figures)]


def grid(comparison: Comparison) -> list[list[str]]:
    """The header, the untouched input's scores, then a line for each row."""
    keys, first = _keys(comparison), comparison.rows[0]
    published = [key for key in keys if any(key in row.record.paper for row in comparison.rows)]
    side = max(row.record.cost_size for row in comparison.rows)
    costs = ["Seeds", "Parameters (M)", f"G multiply-accumulates at {side} px", "Training (min)"]
    lines = [["Run", *costs, *map(title_of, keys), *(f"Paper's {title_of(key)}" for key in published)]]
    untouched = [first.score(f"input_{key}") for key in keys]
    if any(untouched):
        label = "input" if first.record.task == "restoration" else "unregistered"
        cells = ["" if score is None else format_score(key, score[0]) for key, score in zip(keys, untouched)]
        lines.append([label, *[""] * len(costs), *cells, *[""] * len(published)])
    for row in comparison.rows:
        paper = [format_score(key, row.record.paper[key]) if key in row.record.paper else "" for key in published]
        lines.append([row.label, *_costs(row), *(_cell(row, key) for key in keys), *paper])
    return lines


def footnotes(comparison: Comparison) -> list[str]:
    records = [run.record for row in comparison.rows for run in row.runs]
    notes = list(comparison.notes)
    if any(len(row.runs) > 1 for row in comparison.rows):
        notes.append("mean ± sample deviation over seeds")
    if any(record.paper for record in records):
        notes.append("the paper's figures are for its own data, size and length of training")
    if minutes := sum(record.training_seconds for record in records) / 60:
        devices = dict.fromkeys(str(start.get("device")) for record in records for start in record.starts)
        notes.append(f"{minutes:.1f} minutes of training in all, on {'; '.join(devices)}")
    return notes


def as_markdown(comparisons: Sequence[Comparison]) -> str:
    def text(raw: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", raw).replace("\n", " ")

    blocks = []
    for comparison in comparisons:
        header, *body = ([text(cell) for cell in line] for line in grid(comparison))
        lines = [f"| {' | '.join(line)} |" for line in (header, [":--", *["--:"] * (len(header) - 1)], *body)]
        blocks += [
            f"### {text(comparison.title)}",
            "\n".join(lines),
            "\n".join(f"- {text(n)}" for n in footnotes(comparison)),
        ]
    return "\n\n".join(blocks) + "\n"


def as_latex(comparisons: Sequence[Comparison]) -> str:
    def text(raw: str) -> str:
        return "".join(_LATEX.get(character, character) for character in raw)

    lines = [r"% Needs \usepackage{booktabs}."]
    for comparison in comparisons:
        cells = grid(comparison)
        header, *body = (" & ".join(map(text, line)) + r" \\" for line in cells)
        caption = text("; ".join([comparison.title, *footnotes(comparison)]))
        lines += [
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{caption}.}}",
            rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}",
        ]
        lines += [r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table*}"]
    return "\n".join(lines) + "\n"


def as_csv(comparisons: Sequence[Comparison]) -> str:
    lines = []
    for comparison in comparisons:
        for row in comparison.rows:
            record = row.record
            line: dict[str, Any] = {"run": row.label, "seeds": len(row.runs), "split": comparison.split}
            line |= record.model_dump(include={"data", "parameters", "multiply_accumulates"})
            if comparison.split == "test":
                line |= record.model_dump(include={"protocol", "count"})
            line["training_minutes"] = row.minutes
            for key in row.runs[0].scores:
                line[key], line[f"{key}_std"] = row.score(key) or (None, None)
            lines.append(
                line | {f"paper_{key}": x for key, x in record.paper.items()} | {"notes": "; ".join(record.notes)}
            )
    return csv_text(lines)
