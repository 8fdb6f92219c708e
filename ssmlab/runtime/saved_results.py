"""``save_results=true``: write each result of a test whole."""

from collections import Counter
from functools import partial

import numpy as np
from torch import Tensor

from ssmlab.data import RestorationData
from ssmlab.data.loading import Item
from ssmlab.errors import UserError
from ssmlab.io.fields import write_field
from ssmlab.io.images import Photo, suffix_for, to_pixels, write_photo, write_planes
from ssmlab.ops.warp import warp
from ssmlab.runtime.plan import Plan
from ssmlab.runtime.ranks import on_first_rank
from ssmlab.runtime.screen import say
from ssmlab.store.model import read_model
from ssmlab.store.run_folder import RunFolder, result_name
from ssmlab.tasks import Registration, Restoration


def check_saving(plan: Plan) -> None:
    """Refuse ``save_results`` where nothing could be saved, before any training."""
    if not plan.config["save_results"]:
        return
    restores = isinstance(plan.task, Restoration) and isinstance(plan.data, RestorationData)
    if not (restores or isinstance(plan.task, Registration)):
        raise UserError(
            "save_results=true is for restoration and registration. Here, test.pictures=N stores N results whole."
        )
    names = Counter(result_name(entry.name).casefold() for entry in plan.data.splits["test"])
    if shared := [name for name, count in names.items() if count > 1]:
        raise UserError(f"Two test images would both be saved as {shared[0]}. Rename one of them.")


def save_while_testing(plan: Plan, folder: RunFolder) -> None:
    """Have the task write each of the test's results, if the config asks for that."""
    if plan.config["save_results"] and isinstance(plan.task, Restoration) and isinstance(plan.data, RestorationData):
        plan.task.on_test_result = partial(_save, plan.data, folder)
    elif plan.config["save_results"] and isinstance(plan.task, Registration):
        plan.task.on_test_result = partial(_save_pair, folder)


def save_if_missing(plan: Plan, folder: RunFolder) -> None:
    """Add the result images to a run that was finished without them. Its scores and its record stay as they are."""
    if not plan.config["save_results"]:
        return
    role = "warped" if isinstance(plan.task, Registration) else "restored"
    if on_first_rank(lambda: folder.count_saved(role) < folder.read_record().count):
        if folder.model.exists():  # a training's; a test has loaded its checkpoint already
            read_model(folder.model).load_into(plan.task.network)
        save_while_testing(plan, folder)
        plan.settings.trainer().test(plan.task, datamodule=plan.data, verbose=False)
    beside = "pairs and fields" if role == "warped" else "inputs and targets"
    say(f"{'Results:':10}{folder.results / role}, whole, with the {beside} beside them")


def _save_pair(folder: RunFolder, item: Item, field: Tensor) -> None:
    """Write the field, the pair as it is scored, and last the warped image, with 16 bits."""
    name = result_name(item["name"][0])
    write_field(folder.results / "field" / f"{name}.flo", field[0].float().permute(1, 2, 0).cpu().numpy())
    images = {"moving": item["moving"], "fixed": item["fixed"], "warped": warp(item["moving"], field)}
    for role, image in images.items():
        write_photo(folder.results / role / f"{name}.png", Photo(to_pixels(image[0], np.uint16)))


def _save(data: RestorationData, folder: RunFolder, item: Item, restored: Tensor) -> None:
    """Write the input, the target and last the result, each in the type and the units of the data's files."""
    entry = data.scored("test")[int(item["index"])]
    ranges, types = data.ranges.of(entry.sources, "test"), [source.summary.extent.dtype for source in entry.sources]
    images = {"input": (item["degraded"], 0), "target": (item.get("clean"), -1), "restored": (restored, -1)}
    for role, (image, side) in images.items():
        if image is not None:
            planes = [Photo(to_pixels(plane, types[side], ranges[side])) for plane in image.flatten(0, -4)]
            suffix = ".tif" if planes[1:] else suffix_for(planes[0], ".png")
            write_planes(folder.results / role / f"{result_name(item['name'][0])}{suffix}", planes, len(planes))
