"""Match published figures to the networks and the test sets that they are for."""

import inspect
import pkgutil
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ssmlab.errors import UserError
from ssmlab.io.files import abbreviate
from ssmlab.reporting.quoted import COSTS, SHIPPED, Quote, plain_name, read_quotes
from ssmlab.reporting.results import Comparison, Row
from ssmlab.store.card import ModelCard


class Variant(NamedTuple):
    """A row of a paper's table that ssmlab can train.

    Args:
        method: Its name in the paper's file of figures.
        row: Its ``row=`` name in lower case.
        settings: The network's and the task's arguments that make it.
    """

    method: str
    row: str
    settings: dict[str, Any]


def _restoration(method: str, block: str) -> Variant:
    return Variant(method, block, {"block": block})


def _registration(method: str, row: str, mambas: str, roi_mask: bool = False, guidance: str = "mi") -> Variant:
    layers = dict(zip(("mdfe_mamba", "mife_mamba", "head_mamba"), mambas.split()))
    return Variant(method, row, layers | {"roi_mask": roi_mask, "guidance": guidance})


_PAPERS: dict[str, tuple[str, list[Variant]]] = {  # by network: its ``model=`` name and its rows
    "ssmlab.models.CUMamba": (
        "cu_mamba",
        [
            _restoration("CU-Mamba", "both"),
            _restoration("UNet with Resblocks", "residual"),
            _restoration("Spatial SSM only", "spatial"),
            _restoration("Channel SSM only", "channel"),
        ],
    ),
    "ssmlab.models.MambaReg": (
        "mambareg",
        [
            _registration("InMIR", "inmir", "none none none", guidance="decoded"),
            _registration("B1", "b1", "none none none"),
            _registration("B2", "b2", "bi none none"),
            _registration("B3", "b3", "bi bi none"),
            _registration("B4", "b4", "uni uni uni"),
            _registration("B5", "b5", "bi bi bi"),
            _registration("MambaReg", "b6", "bi bi bi", roi_mask=True),
        ],
    ),
}
_SIZES = ("width", "depths", "state_size", "window", "expand", "code_channels", "blocks", "channels")
_INITIALISATIONS = ("channel_start", "head_start", "ssm_start")
_UNOFFICIAL = "published figures are left out, as the test set or its scoring is not the official one"


def published_figures(card: ModelCard, data: str, task_settings: Mapping[str, Any]) -> dict[str, float]:
    """Return a paper's figures for this model on this test set, or none if the paper reports no such network.

    A network of another size counts only under the paper's or the row's own name.

    Args:
        card: The model.
        data: The test set's ``data=`` name.
        task_settings: The arguments of the task that trained it.
    """
    if card.network not in _PAPERS:
        return {}
    (model, rows), kind = _PAPERS[card.network], pkgutil.resolve_name(card.network)
    defaults = {name: parameter.default for name, parameter in inspect.signature(kind).parameters.items()}
    defaults = {name: list(x) if isinstance(x, tuple) else x for name, x in defaults.items()}
    actual = {"guidance": "mi", **task_settings, **defaults, **card.arguments}
    scores = {(quote.method, plain_name(quote.data)): _scores(quote) for quote in _shipped()}
    for row in rows:
        free = _INITIALISATIONS + (_SIZES if card.name.lower() in (model, row.row) else ())
        if all(actual.get(name) == x for name, x in (defaults | row.settings).items() if name not in free):
            return scores.get((row.method, plain_name(data)), {})
    return {}


@cache
def _shipped() -> list[Quote]:
    return [quote for path in SHIPPED.values() for quote in read_quotes(path).quotes]


def _scores(quote: Quote) -> dict[str, float]:
    return {key: float(figure) for key, figure in quote.figures.items() if key not in COSTS}


def benchmark_titles() -> dict[str, str]:
    """Return the papers' spelling of their test sets, by ``plain_name``."""
    return {plain_name(quote.data): quote.data for quote in _shipped()}


class Joined(NamedTuple):
    """One test set's published figures: those ``given`` in files, and those of its rows' ``own`` papers."""

    given: list[Quote]
    own: list[Quote]
    notes: list[str]

    @property
    def quotes(self) -> list[Quote]:
        return self.given + self.own


def join_quotes(
    files: Sequence[str], comparisons: Sequence[Comparison], names: Sequence[str]
) -> tuple[list[Joined], list[str]]:
    """Return each comparison's published figures, and a line for each part of a file that found no place.

    Args:
        files: CSV files, or the names of the shipped ones. A file of that name wins.
        names: Those of the comparisons' test sets.
    """
    joined, left_out = [Joined([], [], []) for _ in comparisons], []
    scores = {key for comparison in comparisons for row in comparison.rows for key in row.runs[0].scores}
    for file in dict.fromkeys(files):
        path = Path(file).expanduser()
        shipped = file in SHIPPED and not path.is_file()
        quotes, unknown = read_quotes(SHIPPED[file] if shipped else path, scores)
        left_out += [f"the column {title!r} of {file} is no score of these runs" for title in unknown]
        places = {quote.data: _places(quote.data, comparisons, names) for quote in quotes}
        if (absent := [data for data, found in places.items() if not found]) and (
            not shipped or len(absent) == len(places)
        ):
            left_out.append(
                f"{file} has figures for {abbreviate(absent, 8)}, and the test sets are {abbreviate(names, 20)}"
            )
        for quote in quotes:
            for number in places[quote.data]:
                if (shipped or _is_benchmark(comparisons[number])) and _is_unofficial(comparisons[number]):
                    joined[number].notes[:] = [_UNOFFICIAL]
                else:
                    _add(quote, joined[number], file)
    for entry, comparison in zip(joined, comparisons):
        for quote in (_own_quote(row) for row in comparison.rows if row.paper):
            entry.own.extend([quote] * all(other.method != quote.method for other in entry.quotes))
    return joined, left_out


def _places(data: str, comparisons: Sequence[Comparison], names: Sequence[str]) -> list[int]:
    """Find the test sets of a quote. A benchmark's own name finds it among others of that name, such as its parts."""
    wanted = plain_name(data)
    sets = [(i, x, name) for i, (x, name) in enumerate(zip(comparisons, names)) if not x.is_first_stage]
    exact = [number for number, _, name in sets if name == data]
    return exact or [
        number
        for number, comparison, name in sets
        if wanted == plain_name(name)
        or (wanted == plain_name(comparison.rows[0].record.data) and _is_benchmark(comparison))
    ]


def _is_benchmark(comparison: Comparison) -> bool:
    import ssmlab.data  # only now, as it brings torch and Lightning

    names = (str(row.record.identity.get("data._target_")).removeprefix("ssmlab.data.") for row in comparison.rows)
    classes = [getattr(ssmlab.data, name, None) for name in names]
    return any(kind is ssmlab.data.MSUPID or getattr(kind, "official_test_count", None) for kind in classes)


def _is_unofficial(comparison: Comparison) -> bool:
    """Whether it has scores, and none from a whole official test set and its protocol. DND's server keeps its own."""
    return bool(comparison.keys) and not any(run.record.comparable for row in comparison.rows for run in row.runs)


def _add(quote: Quote, joined: Joined, file: str) -> None:
    for other in (other for other in joined.given if other.method == quote.method):
        if clash := [key for key, figure in quote.figures.items() if other.figures.get(key, figure) != figure]:
            raise UserError(
                f"{file} gives {quote.method} on {quote.data} a {clash[0]} of {quote.figures[clash[0]]}, "
                f"after one of {other.figures[clash[0]]}. Remove one, or give the two methods different names."
            )
    joined.given.extend([quote] * (quote not in joined.given))


def _own_quote(row: Row) -> Quote:
    """Return the figures that a row's runs recorded, as their paper prints them if they are one of ours."""
    ours = (x for x in _shipped() if plain_name(x.data) == plain_name(row.record.data) and _scores(x) == row.paper)
    figures = {key: Decimal(repr(figure)) for key, figure in row.paper.items()}
    return next(ours, Quote(row.label, row.record.data, figures, ""))
