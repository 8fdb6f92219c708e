"""Score what `ssmlab register` does with a model, on pairs that have landmarks."""

import argparse
import json
from pathlib import Path

from ssmlab.allocator import lasting_imports
from ssmlab.cli.common import add_model, progress_bar
from ssmlab.cli.pairs import METHOD_OPTIONS, add_method


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "folder", metavar="DIR", type=Path, help="holds the folders moving, fixed, moving_points and fixed_points"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, with a row for each pair")
    add_method(parser)


def run(options: argparse.Namespace) -> None:
    with lasting_imports():
        from ssmlab.inference.registration.landmarks import Method, score_pairs
        from ssmlab.io.landmarks import landmark_pairs

    pairs, method = landmark_pairs(options.folder), Method(**{name: getattr(options, name) for name in METHOD_OPTIONS})
    with progress_bar() as progress:
        after = score_pairs(progress.track(pairs, description="Registering"), method)
    if options.json:
        print(json.dumps(after))
        return
    for row in sorted(after["pairs"], key=lambda row: row["mean_rtre"]):
        state = f"{'done' if row['done'] else 'failed'}, {'trusted' if row['trusted'] else 'doubted'}"
        print(
            f"{row['name']}: {row['tre']:.2f} px, {row['mean_rtre']:.2%} of the diagonal ({row['transform']}; {state})"
        )
    for title, scores in (("Unregistered", after["input"]), ("Registered", after)):
        print(
            f"{title}: {scores['done'] * len(pairs):.0f} of {len(pairs)} done, {scores['improved']:.0%} improved, "
            f"mean rTRE {scores['rtre']:.2%}, median rTRE {scores['median_rtre']:.2%}"
            + (f", corner-error AUC at 10 px {scores['corner_auc']:.1%}" if "corner_auc" in scores else "")
        )
    print(f"Failures trusted: {after['failures_trusted']}. Successes doubted: {after['successes_doubted']}.")
