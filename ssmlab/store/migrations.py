"""Bring what an earlier release stored up to today's formats, in memory. The files stay as they are.

This is the only module that knows what earlier releases did. Release 0.1.0 wrote format 1 of everything. Release
0.2.0 wrote format 2 of runs and checkpoints, and format 1 of models.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from ssmlab.store.card import ModelCard
from ssmlab.store.settings import budget_of, flatten
from ssmlab.store.versions import VERSIONS

# What a setting was for a stored run or model that does not state it, by class and argument. A setting needs an entry
# once its default is no longer the old behaviour.
_OLD_VALUES: dict[str, dict[str, Any]] = {
    "ssmlab.data.MisalignedPairs": {"align": False},
    "ssmlab.models.CUMambaPlus": {"linear_path": False},
    "ssmlab.models.MambaRegPlus": {"extractors": True, "head_mamba": "bi"},
}
_MOVED = {  # the modules by which format 1 named classes, and the packages that export them today
    r"ssmlab\.data\.\w+": "ssmlab.data",
    r"ssmlab\.tasks\.(muon|schedule)": "ssmlab.training",
    r"ssmlab\.tasks\.\w+": "ssmlab.tasks",
}
_ALL_SPLITS = "all splits "  # marks format 1's single hash of the training, validation and test files
_OFFICIAL_SETS = ("SIDD", "DND", "GoPro", "HIDE", "RealBlur", "MSUPID")
_STAND_IN_NOTES = ("official", "did not converge", "left out", "in grey")


def upgrade_record(fields: dict[str, Any], read_config: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Upgrade the fields of ``run.json``. ``read_config`` returns the ``config.yaml`` beside it."""
    if fields["format"] == 1:
        fields = _record_1_to_2(fields, read_config)
    if fields["format"] <= 2:
        fields = _record_2_to_3(fields)
    identity = dict(fields["identity"])
    for key, kind in fields["identity"].items():
        if key.endswith("._target_"):
            identity = flatten(_OLD_VALUES.get(kind, {}), key.removesuffix("_target_")) | identity
    return fields | {"identity": identity, "format": VERSIONS["run"]}


def _record_1_to_2(fields: dict[str, Any], read_config: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    identity = dict(fields["identity"])
    if "contents.teacher" in identity:  # it held only a hash of a first stage's settings
        teacher = read_config().get("teacher") or {}
        if teacher and teacher["checkpoint"] is None:
            del identity["contents.teacher"]
            identity |= flatten({key: x for key, x in teacher.items() if key != "checkpoint"}, "teacher.")
    identity = {key: _current_name(x) if key.endswith("._target_") else x for key, x in identity.items()}
    if files := identity.pop("contents.data", None):
        splits = ("train", "test") if fields["mode"] == "train" else ("test",)
        identity |= {f"contents.{split}": _ALL_SPLITS + files for split in splits}
    if fields["task"] == "restoration":
        identity["data.range"] = "type"
    official = identity.get("data._target_", "").rpartition(".")[2] in _OFFICIAL_SETS
    stand_in = any(words in note for note in fields.get("notes", []) for words in _STAND_IN_NOTES)
    return fields | {
        "identity": identity,
        "monitor": {"restoration": "val/psnr", "registration": "val/dissimilarity"}.get(fields["task"], "val/loss"),
        "input_title": "input" if fields["task"] == "restoration" else "unregistered",
        "comparable": official and not stand_in,
    }


def _record_2_to_3(fields: dict[str, Any]) -> dict[str, Any]:
    """It has no record of the user's code, and a time limit ended a training for good."""
    identity = dict(fields["identity"])
    budget = budget_of(identity) if fields["mode"] == "train" else ""
    if (limit := identity.get("trainer.max_time")) and fields.get("finished"):
        identity["contents.time_limit"], budget = str(limit), f"{budget}, ended after at most {limit}"
    return fields | {"identity": identity, "has_code": False, "budget": budget}


def _current_name(target: str) -> str:
    module, _, name = target.rpartition(".")
    return next((f"{new}.{name}" for old, new in _MOVED.items() if re.fullmatch(old, module)), target)


def restate_identity(stored: Mapping[str, Any], wanted: Mapping[str, Any], data: Any) -> dict[str, Any]:
    """Give a stored run's identity the wanted values where only the data at hand can show that they mean the same.

    Args:
        stored: The identity of an upgraded record.
        wanted: The identity of the run that is planned.
        data: That run's data module, with its splits found.
    """
    same = []
    if stored.get("contents.test", "").startswith(_ALL_SPLITS):
        splits = ("train", "val", "test") if wanted["mode"] == "train" else ("test",)
        same += ["contents.train", "contents.test"] * (
            stored["contents.test"] == _ALL_SPLITS + data.fingerprint(*splits)
        )
    if stored.get("data.range") == "type" and "range" not in data.scoring():  # today's setting reads these files alike
        same.append("data.range")
    return {**stored, **{key: wanted[key] for key in same if key in wanted}}


def upgrade_card(card: ModelCard) -> ModelCard:
    """Give a model the old defaults of the arguments that it does not state. Today's cards state them all."""
    return card.model_copy(update={"arguments": _OLD_VALUES.get(card.network, {}) | card.arguments})


def upgrade_task_settings(stored: dict[str, Any], run_config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a model's task settings. Release 0.1.0 kept them only in the config of the model's run folder."""
    settings = stored or run_config.get("task", {})
    return {key: _current_name(x) if key == "_target_" else x for key, x in settings.items()}


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no scheduler, and held the averaged weights in the task beside the trained ones."""
    if checkpoint["ssmlab_format"] == 1:
        state, step = checkpoint.get("state_dict", {}), checkpoint.get("global_step", 0)
        callbacks = checkpoint.setdefault("callbacks", {})
        checkpoint["lr_schedulers"] = [{"last_epoch": step}]
        checkpoint["inputs"] = checkpoint.get("card", {}).get("inputs", {})
        callbacks["Checkpoints"] = callbacks.get("Checkpoints", {}) | {"cpu_seconds": 0.0, "stopped_early": False}
        if checkpoint.get("scored_prefix") == "averaged.":
            trained = {name: x for name, x in state.items() if name.startswith("network.")}
            checkpoint["state_dict"] = {name: state[name.replace("network.", "averaged.", 1)] for name in trained}
            checkpoint["current_model_state"], checkpoint["scored_prefix"] = trained, "network."
            import torch  # a report reads records without it

            checkpoint["averaging_state"] = {"n_averaged": torch.tensor(step)}
            callbacks["MovingAverage"] = {"latest_update_step": step}
    return checkpoint | {"ssmlab_format": VERSIONS["checkpoint"]}
