"""Which settings make a run the run that it is."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch import callbacks

from ssmlab.io.files import abbreviate, digest
from ssmlab.runtime.config import Node, target_of
from ssmlab.runtime.messages import literal
from ssmlab.store.classes import nested_classes
from ssmlab.store.code import Source, own_modules
from ssmlab.store.settings import flatten

# Settings by dotted key. Hashes of the data and of given weights are under ``contents.``, and those of the user's
# modules under ``code.``, or ``test.code.`` if only the test uses them.
Identity = dict[str, Any]

# Where the data lies, how it is split and how fast things go. The splits count through their hashes.
_IMMATERIAL = re.compile(
    r"""data\.(root|\w+_root|\w+_dir|input|target|workers|cache_gb|scene_pattern|split_file|download)
    | (teacher\.)?optimizer\.(fused|foreach|capturable)
    | teacher\.checkpoint | test\.(pictures|_target_)
    | trainer\.(_target_|max_time|log_every_n_steps|checkpoint_\w+|micro_batch|accumulate_grad_batches
        |activation_checkpointing|deterministic|compile|cuda_graphs|accelerator|devices|num_nodes|strategy
        |find_unused_parameters|enable_\w+|profiler|benchmark|detect_anomaly|default_root_dir|inference_mode
        |num_sanity_val_steps)(\..*)?""",
    re.VERBOSE,
)
_TESTING = re.compile(
    r"""test\..* | contents\.test | (teacher\.)?task\.scores(\..*)? | (task|data)\.protocol
    | data\.(test_\w+|refine_\w+) | trainer\.limit_test_batches""",
    re.VERBOSE,
)
_OBSERVERS = (
    callbacks.Checkpoint,
    callbacks.DeviceStatsMonitor,
    callbacks.LearningRateMonitor,
    callbacks.ModelSummary,
    callbacks.ProgressBar,
    callbacks.ThroughputMonitor,
)


def identity_of(sections: Node, classes: Sequence[str] = (), **contents: str) -> tuple[Identity, dict[str, Source]]:
    """Return all that affects the weights or the scores, and the user's modules among that.

    Args:
        sections: Sections of a checked config.
        classes: The dotted names of classes that the sections do not name.
        contents: Hashes of files.
    """
    acting = {name: node for name, node in sections.get("callbacks", {}).items() if _affects_training(node)}
    identity = _material(flatten(sections | {"callbacks": acting, "contents": contents}))
    trained = _modules_of(training_part(identity)) if sections["mode"] == "train" else {}
    modules = _modules_of(identity) | own_modules(classes)
    hashes = {f"{'code' if name in trained else 'test.code'}.{name}": x.hash for name, x in modules.items()}
    return identity | hashes, modules


def _modules_of(identity: Identity) -> dict[str, Source]:
    named = [value for key, value in identity.items() if key.endswith("._target_")]
    return own_modules([*named, *nested_classes(identity)])  # the second are those in lists


def is_material(key: str) -> bool:
    """Return whether a setting can affect the result, and does not only say where or how fast things go."""
    return not _IMMATERIAL.fullmatch(key)


def _material(identity: Identity) -> Identity:
    """Drop the settings that cannot affect the result, and spell equal settings one way."""
    if identity.get("data.degradation") == ("noise" if identity.get("data.scale", 1) == 1 else "none"):
        identity = identity | {"data.degradation": None}
    return {key: value for key, value in identity.items() if is_material(key)}


def _affects_training(callback: Node) -> bool:
    kind = target_of(callback, "callbacks")
    return getattr(kind, "affects_training", not (isinstance(kind, type) and issubclass(kind, _OBSERVERS)))


def training_part(identity: Identity) -> Identity:
    """Without what only changes the test. A linear fit is the one protocol that makes another checkpoint the best."""
    return {key: x for key, x in identity.items() if not _TESTING.fullmatch(key) or x == "linear_fit"}


def variant_of(identity: Identity, *others: str) -> str:
    """A hash that runs share if they differ only in their seed."""
    return digest([{key: x for key, x in identity.items() if key not in ("seed", "contents.teacher")}, *others])[:16]


def differences(stored: Identity, wanted: Identity, defaults: Mapping[str, Any]) -> Identity:
    """Return the stored values of the settings that differ.

    A setting that the stored run lacks had its default then, unless a migration has given it its old value.
    """
    stored = _material(stored)
    nodes = {key.removesuffix("_target_") for key in stored if key.endswith("._target_")} | {"trainer.", "test."}
    known = {key: x for key, x in defaults.items() if key in wanted and key[: key.rfind(".") + 1] in nodes}
    stored = known | stored
    return {key: stored.get(key) for key in stored | wanted if stored.get(key) != wanted.get(key)}


def in_words(changed: Identity, wanted: Identity) -> str:
    def words(key: str) -> str:
        kind, _, name = key.removeprefix("test.").partition(".")
        if kind == "code":
            return f"other code in {name}"
        if kind == "contents":
            return f"other {({'train': 'data', 'test': 'test images'}).get(name, name)}"
        return f"{key}={changed[key]} and not {wanted.get(key)}"

    return abbreviate(map(words, changed))


def as_overrides(changed: Identity, stored: Identity) -> list[str]:
    """The arguments that give the stored values back, in Hydra's grammar."""
    settings = {key: value for key, value in changed.items() if not key.startswith(("contents.", "code."))}
    return [f"~{key}" if x is None and key not in stored else f"++{key}={literal(x)}" for key, x in settings.items()]
