"""Whole results: ``save_results=true`` writes a test's, and a test with no network scores another method's."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ssmlab.data import DataModule, RegistrationData, RestorationData
from ssmlab.data.loading import Item
from ssmlab.errors import UserError
from ssmlab.inference.registration.method import Method
from ssmlab.io.fields import READ_SUFFIXES, write_field
from ssmlab.io.files import abbreviate, content_hash, digest, walk_files
from ssmlab.io.images import Photo, read_header, suffix_for, survey, to_pixels, write_photo, write_planes
from ssmlab.io.pairing import name_in, named_images, pair_up
from ssmlab.io.ranges import ValueRange, partner_range, type_range
from ssmlab.models.arguments import dotted_name
from ssmlab.ops.warp import warp
from ssmlab.runtime.config import Node, build
from ssmlab.runtime.identity import identity_of
from ssmlab.runtime.plan import Command, Plan, require_data
from ssmlab.runtime.ranks import on_first_rank
from ssmlab.runtime.screen import say
from ssmlab.store.built_in import BuiltIn, find_model
from ssmlab.store.card import Inputs, ModelCard
from ssmlab.store.model import read_model
from ssmlab.store.run_folder import RunFolder, result_name
from ssmlab.tasks import Registration, Restoration, Task
from ssmlab.tasks.stored_results import OutsideRegistration, StoredResults, registered_by, stored_registration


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


def plan_stored_results(config: Node, command: Command) -> Plan:
    """Plan a test whose results are the images or the fields in the folder ``result_images``."""
    if config["mode"] != "test" or config["checkpoint"] is not None or config["test"]["self_ensemble"]:
        raise UserError(
            "result_images=DIR scores finished images. Give mode=test, and no checkpoint or test.self_ensemble."
        )
    folder, data = Path(config["result_images"]).expanduser(), build(config, "data", seed=config["seed"])
    if not isinstance(data, RestorationData | RegistrationData):
        raise UserError(f"result_images=DIR cannot be scored on data={command.data}, which is for {data.tasks[0]}.")
    name = config["name"] if config["name"] != command.model else folder.resolve().name
    pairs = isinstance(data, RegistrationData)
    if RunFolder(folder).has_record():
        folder = RunFolder(folder).results / ("field" if pairs else "restored")
    fields = [path for path in walk_files(folder) if path.suffix.lower() in READ_SUFFIXES] if pairs else []
    results = [(name_in(folder, path), path) for path in fields] or named_images(folder)
    images = [(_spelling(stem), path) for stem, path in results]
    try:
        (discover := partial(data.discover, training=False))()
        files = _paired(data, images, folder)
    except UserError as error:  # the results may be of the images that a training holds out of this folder
        try:
            (discover := partial(data.discover, training=True))()
            files = _paired(data, images, folder)
        except UserError:
            raise error from None
    contents = digest({image: content_hash(path) for image, path in files.items()})
    if isinstance(data, RestorationData):
        return _plan(config, command, data, discover, name, contents, StoredResults, files=_with_ranges(data, files))
    if not fields and (config["save_results"] or not data.scoring().get("aligned")):
        raise UserError(
            f"{folder} holds no fields. Warped images can only be scored against aligned ones, and not saved again. "
            "Give a .flo or .npy field for each pair."
        )
    note = "scored from its fields" if fields else "scored from its warped images, which give no Dice"
    method = partial(stored_registration, files)
    return _plan(config, command, data, discover, name, contents, OutsideRegistration, method=method, note=note)


def is_built_in_registration(checkpoint: str | None) -> bool:
    return isinstance(found := checkpoint and find_model(checkpoint), BuiltIn) and found.task == Registration.kind


def plan_built_in_registration(config: Node, command: Command) -> Plan:
    """Plan a test of a built-in method, as ``ssmlab register`` runs it."""
    require_data(Registration, config, command, f"{config['checkpoint']} is for")
    method, data = Method(config["checkpoint"]), build(config, "data", seed=config["seed"])
    (discover := partial(data.discover, training=False))()
    name = config["name"] if config["name"] != command.model else config["checkpoint"]
    contents, register = digest(method.settings()), partial(registered_by, method)
    return _plan(config, command, data, discover, name, contents, OutsideRegistration, method=register)


def _plan(
    config: Node,
    command: Command,
    data: DataModule[Any],
    discover: Callable[[], None],
    name: str,
    contents: str,
    kind: type[Task],
    **arguments: Any,
) -> Plan:
    """Plan a test with no network. ``contents`` is a hash of the results, and ``arguments`` go to the task's class."""
    chosen = {key: config["task"][key] for key in ("scores", "protocol") if config["task"].get(key)}
    node = {"_target_": dotted_name(kind), **chosen}
    task = build({"task": node}, "task", testing=build(config, "test"), **arguments)
    task.use_data(data.model_inputs(), data.scoring())
    limit = {key: x for key, x in config["trainer"].items() if key == "limit_test_batches"}
    sections = {"mode": "test", "data": config["data"], "test": config["test"], "task": chosen, "trainer": limit}
    identity, code = identity_of(sections, test=data.fingerprint("test"), results=contents, name=name)
    fields: dict[str, Any] = {"name": name, "variant": contents[:16], "inputs": Inputs(**task.inputs)}
    card = ModelCard(network="", arguments={}, task=task.kind, **fields)
    settings = build(config, "trainer")
    return Plan(config, command, settings, data, discover, task, card, identity, code, config["paper"] or {})


def _spelling(name: str) -> str:
    """Methods join a scene and a frame by a folder, a dash or an underscore."""
    return re.sub(r"[/\\\-_ ]+", "_", result_name(name))


def _paired(data: DataModule[Any], images: list[tuple[str, Path]], folder: Path) -> dict[str, Path]:
    """Find each test image's result by its name. Other images in the folder are passed over."""
    entries = data.scored("test")
    if isinstance(data, RestorationData) and any(entry.clean is None for entry in entries):
        raise UserError("This test set has no targets, so result_images=DIR cannot be scored on it.")
    wanted: list[tuple[str, Any]] = [(_spelling(entry.name), entry.name) for entry in entries]
    try:
        pairs = pair_up(wanted, images, spare_seconds=True, say=data.messages.append)
    except UserError as error:
        raise UserError(f"{folder} needs one result for each test image, under that image's name. {error}") from error
    files = {str(name): path for _, name, path in pairs}
    if shared := [path for path, count in Counter(files.values()).items() if count > 1]:
        raise UserError(f"Several test images have the result {abbreviate(shared)}. Give each its own, by its name.")
    return files


def _with_ranges(data: RestorationData, files: dict[str, Path]) -> dict[str, tuple[Path, ValueRange]]:
    """Give each file its black and white. Files of one type share them, as ``ssmlab score`` has it."""
    kinds: dict[tuple[Any, ValueRange], list[Any]] = {}
    for entry in data.scored("test"):
        kind = read_header(files[entry.name]).dtype, data.ranges.of(entry.sources, "test")[-1]
        kinds.setdefault(kind, []).append(entry)
    found: dict[str, tuple[Path, ValueRange]] = {}
    for (dtype, of_targets), entries in kinds.items():
        targets = [entry.clean.summary.extent for entry in entries]
        own = type_range(dtype)
        if dtype == targets[0].dtype:
            own = of_targets
        elif dtype != "uint8":
            own = partner_range([survey(files[entry.name]) for entry in entries], targets, of_targets)
        found |= {entry.name: (files[entry.name], own) for entry in entries}
    return found
