"""Plan a test with no network: of another method's images or fields, or of a built-in registration."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import default_collate

from ssmlab.data import DataModule, RegistrationData, RestorationData
from ssmlab.errors import UserError
from ssmlab.inference.registration.method import Method
from ssmlab.io.fields import READ_SUFFIXES
from ssmlab.io.files import abbreviate, content_hash, digest, is_image, walk_files
from ssmlab.io.images import read_header, survey
from ssmlab.io.pairing import name_in, named_images, pair_up
from ssmlab.io.ranges import ValueRange, partner_range, type_range
from ssmlab.models.arguments import dotted_name
from ssmlab.runtime.config import Node, build
from ssmlab.runtime.identity import identity_of
from ssmlab.runtime.plan import Command, Plan, require_data
from ssmlab.store.built_in import BuiltIn, find_model
from ssmlab.store.card import Inputs, ModelCard
from ssmlab.store.run_folder import RunFolder, result_name
from ssmlab.tasks import Registration, Task
from ssmlab.tasks.outside_registration import OutsideRegistration, check_convention, registered_by, stored_registration
from ssmlab.tasks.stored_results import StoredResults

_CHECKED_FIELDS = 8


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
    if is_run := RunFolder(folder).has_record():
        folder = RunFolder(folder).results / ("field" if pairs else "restored")
        if not folder.is_dir():
            raise UserError(f"{config['result_images']} saved no results. Repeat its command with save_results=true.")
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
            if fields and any(map(is_image, walk_files(folder))):
                error = UserError(f"{error} Its images are passed over, as it holds fields such as {fields[0].name}.")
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
    if fields and not is_run and data.scoring().get("aligned"):
        some = range(0, len(files), max(1, len(files) // _CHECKED_FIELDS))
        check_convention(method, (default_collate([data.scored_item("test", index)]) for index in some), folder)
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
