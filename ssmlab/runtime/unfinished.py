"""Never drop or continue a stopped run in silence: say what has changed, and give the command for each choice."""

from contextlib import suppress
from dataclasses import replace

from ssmlab.errors import UserError
from ssmlab.io.files import abbreviate
from ssmlab.runtime.folders import changes, code_is_unchanged, folder_of, namesakes
from ssmlab.runtime.identity import Identity, as_overrides, in_words
from ssmlab.runtime.messages import literal
from ssmlab.runtime.plan import Plan
from ssmlab.runtime.screen import say
from ssmlab.store.checkpoint import read_checkpoint
from ssmlab.store.run_folder import Record, RunFolder
from ssmlab.store.weights import misfits, under


def choose_folder(plan: Plan) -> RunFolder:
    """Return the folder for a stage, or stop if the user must first decide about an unfinished run."""
    folder, choice = folder_of(plan), plan.config["if_changed"]
    if folder.has_record() or plan.config["run_dir"] or not plan.training or choice == "restart":
        return folder
    stopped = [(f, record) for f, record in namesakes(plan) if not record.finished and f.last.exists()]
    asked = {override.lstrip("+~").partition("=")[0] for override in plan.command.overrides}
    for other, record in sorted(stopped, key=lambda run: run[0].last.stat().st_mtime, reverse=True):
        changed = changes(record, plan)
        if _only_code(changed, plan) and choice == "continue":
            return other
        if _only_files(changed, plan) and ("contents.train" not in changed or _is_same_data(plan, other, record)):
            raise UserError(_choices(plan, other, record, changed))
        new_recipe = record.name == plan.card.name and not code_is_unchanged(record) and not asked & changed.keys()
        if new_recipe and not _only_files(changed, plan) and (command := _continuation(plan, other, record, changed)):
            say(f"{other.path} is unfinished, and has {in_words(changed, plan.identity)}.{command}")
    return folder


def stored_record(plan: Plan, folder: RunFolder) -> Record | None:
    """Return the record of this same run in the folder, or ``None`` if the folder is free."""
    if not folder.has_record():
        if not folder.is_vacant():
            raise UserError(f"{folder.path} holds files that are not a run's. Give an empty or new run_dir.")
        return None
    record = folder.read_record()
    if not (changed := changes(record, plan)):
        return record
    allowed = plan.config["if_changed"] == "continue" or not folder.last.exists()  # as after mending an early crash
    if not record.finished and _only_code(changed, plan) and allowed and not _misfits(plan, folder):
        return record
    if not record.finished and _only_files(changed, plan):
        raise UserError(_choices(plan, folder, record, changed))
    raise UserError(
        f"{folder.path} holds a run with {in_words(changed, plan.identity)}. Give another run_dir for this one."
        + ("" if record.finished else _continuation(plan, folder, record, changed))
    )


def _only_code(changed: Identity, plan: Plan) -> bool:
    """Return whether edits of the user's modules explain the changes, those of their classes' defaults included."""
    settings = [key for key in changed if not key.startswith("code.")]

    def is_default(key: str) -> bool:
        kind = plan.identity.get(f"{key.rpartition('.')[0]}._target_", "")
        return kind.startswith(tuple(f"{x}." for x in plan.code)) and plan.identity.get(key) == plan.defaults.get(key)

    return not settings or (len(settings) < len(changed) and all(map(is_default, settings)))


def _only_files(changed: Identity, plan: Plan) -> bool:
    return _only_code({key: x for key, x in changed.items() if key != "contents.train"}, plan)


def _misfits(plan: Plan, folder: RunFolder) -> list[str]:
    """Name the weights in which the planned network differs from the one that the run has saved."""
    with suppress(UserError):  # with no whole last checkpoint, nothing is known
        saved = read_checkpoint(folder.last)["state_dict"]
        return misfits(under("network.", saved), plan.task.network.state_dict())
    return []


def _is_same_data(plan: Plan, folder: RunFolder, record: Record) -> bool:
    """Return whether the run was on this data folder, or on images that are all still in it."""
    stored, wanted = folder.read_config().get("data", {}), plan.config["data"]
    places = ("root", "input", "target", "moving_dir", "fixed_dir", "partner_root")
    return all(stored.get(key) == wanted.get(key) for key in places) or _split_fits(plan, folder, record)


def _split_fits(plan: Plan, folder: RunFolder, record: Record) -> bool:
    """Return whether the run's own training and validation images are all there, unchanged."""
    with suppress(UserError):
        data = replace(plan.data, split_file=folder.split)
        data.discover()
        identity = plan.identity | {"contents.train": data.fingerprint("train", "val")}
        return "contents.train" not in changes(record, replace(plan, data=data, identity=identity))
    return False


def _choices(plan: Plan, folder: RunFolder, record: Record, changed: Identity) -> str:
    modules = [key.removeprefix("code.") for key in changed if key.startswith("code.")]
    files = [plan.code[name].path for name in modules if name in plan.code] or modules
    facts = [f"{abbreviate(files)} has changed"] * bool(modules)
    facts += ["its training images or their split have changed"] * ("contents.train" in changed)
    text = f"{folder.path} is unfinished, and {' and '.join(facts)} since it stopped."
    text += _continuation(plan, folder, record, changed) or " To continue it, put its images back as they were."
    if differing := _misfits(plan, folder):
        text += f"\nThe edited code cannot continue it, as the weights no longer fit at {abbreviate(differing, 3)}."
    elif _only_code(changed, plan):
        text += f"\nTo continue it with the edited code:\n  {plan.command.line('if_changed=continue')}"
    if plan.config["run_dir"]:
        return f"{text}\nTo start a new run, give another run_dir."
    return f"{text}\nTo start a new run, and keep that one:\n  {plan.command.line('if_changed=restart')}"


def _continuation(plan: Plan, folder: RunFolder, record: Record, changed: Identity) -> str:
    """Return the sentence and command that continue a run as it began, or nothing if no command can."""
    if "model._target_" in changed and any(x.startswith("model.") for x in plan.identity.keys() - record.identity):
        return " To continue that run, give the model that it began with."  # its class would refuse this one's settings
    overrides = as_overrides(changed, record.identity)
    if any(key.startswith("code.") for key in changed):
        overrides.append(f"code_dir={literal(str(folder.code))}")
    if "contents.train" in changed:
        if not overrides and not _split_fits(plan, folder, record):
            return ""
        overrides.append(f"++data.split_file={literal(str(folder.split))}")
    if not overrides or "mode" in changed:
        return ""
    return f" To continue that run as it began:\n  {plan.command.line(*overrides)}"
