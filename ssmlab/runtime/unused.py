"""Find the settings that the user gave and that would do nothing.

A setting acts if it is part of the job's identity, and if the job reads something that depends on it. To see what
depends on it, its part (the data, network, task, test settings or schedule) is built again with another value, and the
two are compared. To see what is read, the job is rehearsed on a few samples, only as far as needed.
"""

import copy
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import Any, Literal, get_args, get_origin

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from ssmlab.data.loading import Item
from ssmlab.runtime.config import Node, build, parameters_of, target_of
from ssmlab.runtime.identity import is_material, training_part
from ssmlab.runtime.plan import Plan
from ssmlab.tasks.outside_registration import OutsideRegistration

_Baseline = tuple[Any, set[tuple[Any, ...]]]
_PARTS = ("data", "model", "task", "test", "schedule")
_RECORD = "_given"  # in which a network only remembers its arguments
_SAMPLES = 3
_SIDE = 64  # of the images that a restoration is rehearsed on


def unused_settings(plan: Plan, keys: Collection[str], teacher: nn.Module | None = None) -> list[str]:
    """Return those of the dotted ``keys`` that affect nothing in this stage.

    Args:
        plan: The stage.
        keys: Keys of its config. One that only says where or how fast things go is never returned.
        teacher: A network that stands for the stage's teacher, if it will have one.
    """
    keys = [key for key in keys if is_material(key)]
    unused = [key for key in keys if key not in plan.identity]
    as_given = cache(partial(_as_given, plan.config))
    found = {key: _holders(plan.config, key, as_given) for key in keys if key in plan.identity}
    holders = {key: names for key, names in found.items() if names is not None}
    unused += [key for key, names in holders.items() if not names]
    pending = {key: names for key, names in holders.items() if names and not key.startswith("model.")}
    # A task's setting that makes another training must act in it, and not only in the test after it.
    trained = {key for key in training_part(plan.identity) if plan.training and key.startswith("task.")}
    for tests in (False, True):
        if group := {key: names for key, names in pending.items() if (key in trained) != tests}:
            with suppress(Exception):  # nothing is known then, and the job itself will meet the error and report it
                _rehearse(plan, group, teacher, ("val",) * plan.training + ("test",) * tests)
                unused += group
    return sorted(unused)


def _as_given(config: Node, section: str) -> _Baseline:
    """Build a part, and find where two builds of it differ by chance, as in a random generator's state."""
    given, again = (_built(config, section, {}) for _ in range(2))
    return given, set(_differences(given, again, (), set()))


def _holders(config: Node, key: str, as_given: Callable[[str], _Baseline]) -> set[str] | None:
    """Return the attributes of a part that change with one of its settings, or ``None`` if that cannot be told."""
    section, name, *_ = *key.split("."), ""
    if section not in _PARTS or not config[section]["_target_"].startswith("ssmlab."):
        return None  # a user's class may read a setting in hooks that are not rehearsed
    if (parameter := parameters_of(target_of(config[section], section))[0].get(name)) is None:
        return None
    own = config[section][name]
    if (other := _another_value(own, parameter.annotation)) is None:
        if not (own and isinstance(own, dict | list)) or parameter.default not in (None, ()):
            return None
        other = parameter.default  # what is there with no nested class or list
    try:
        changed = _built(config, section, {name: other})
        given, by_chance = as_given(section)
    except Exception:  # the constructor refuses the other value, so it does look at it
        return None
    return {path[0] for path in set(_differences(given, changed, (), set())) - by_chance if _RECORD not in path}


def _another_value(value: Any, hint: Any) -> Any:
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value / 2 if isinstance(value, float) and value else value + 1
    if isinstance(value, list) and value and all(isinstance(x, int | float) for x in value):
        return [_another_value(x, hint) for x in value]
    if get_origin(hint) is Literal:
        return next((choice for choice in get_args(hint) if choice != value), None)
    return next(filter(None, (_another_value(value, inner) for inner in get_args(hint))), None)


def _built(config: Node, section: str, changes: Node) -> Any:
    supplied: dict[str, Callable[[], dict[str, Any]]] = {
        "task": lambda: {"network": nn.Identity()},
        "schedule": lambda: {"optimizer": torch.optim.SGD([torch.zeros(1)], lr=1), "total_steps": 10},
    }
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return build({section: config[section] | changes}, section, **supplied.get(section, dict)())


def _differences(a: Any, b: Any, path: tuple[Any, ...], compared: set[tuple[int, int]]) -> Iterator[tuple[Any, ...]]:
    """Yield the paths of attributes and keys at which two objects differ. No pair is ``compared`` twice."""
    if a is b or (id(a), id(b)) in compared:
        return
    first, second = _members(a), _members(b)
    if first is None or second is None or type(a) is not type(b):
        arrays = isinstance(a, Tensor | np.ndarray) and isinstance(b, Tensor | np.ndarray)
        if not (np.array_equal(a.data, b.data) if arrays else a == b):
            yield path
        return
    for key in first.keys() | second.keys():
        yield from _differences(first.get(key), second.get(key), (*path, key), compared | {(id(a), id(b))})


def _members(thing: Any) -> Mapping[Any, Any] | None:
    if isinstance(thing, Mapping):
        return thing
    if isinstance(thing, list | tuple):
        return dict(enumerate(thing)) | {"length": len(thing)}
    if isinstance(thing, partial):
        return {"func": thing.func, "args": thing.args, "keywords": thing.keywords}
    if inspect.isfunction(thing):
        return {"code": thing.__code__, **inspect.getclosurevars(thing).nonlocals}
    return None if isinstance(thing, Tensor | type) or inspect.ismodule(thing) else getattr(thing, "__dict__", None)


def _rehearse(plan: Plan, pending: dict[str, set[str]], teacher: nn.Module | None, splits: Sequence[str]) -> None:
    """Do a little of each kind of the job's work, and drop a key from ``pending`` once one of its holders is read."""
    task = copy.copy(plan.task)
    if teacher is not None:
        task.set_teacher(copy.deepcopy(teacher))  # type: ignore[operator]
    schedule = task.build_optimizer(plan.config["trainer"]["max_steps"])[1] if plan.training else None
    parts = {"data": plan.data, "task": task, "test": task.testing, "schedule": schedule}

    def note(section: str, attribute: str) -> None:
        for key in [key for key, names in pending.items() if attribute in names and key.startswith(f"{section}.")]:
            del pending[key]

    with ExitStack() as stack:
        for section in {key.partition(".")[0] for key in pending}:
            stack.enter_context(_watching(parts[section], partial(note, section)))
        stack.enter_context(_without_side_effects(task))
        for sections, work in _kinds_of_work(plan, task, schedule, splits):
            if any(key.partition(".")[0] in sections for key in pending):
                work()


def _kinds_of_work(
    plan: Plan, task: Any, schedule: Any, splits: Sequence[str]
) -> Iterator[tuple[tuple[str, ...], Callable[[], object]]]:
    """Yield the parts that each kind of work reads, and that work, the cheapest first."""
    data = plan.data
    yield ("data",), data.scoring
    yield ("task", "test"), lambda: (task.notes(), task.protocol_summary(), task.scored_as())
    if isinstance(task, OutsideRegistration):  # with no model to say so, the data gives the dissimilarity's size
        yield ("data",), lambda: getattr(data, "size", None)
    if plan.training:
        yield ("schedule",), lambda: [schedule.rate(1.0, step) for step in (0, 2**40)]
        yield ("data",), lambda: (data.model_inputs(), data.phases, data.count("val"))
        yield from [(("data",), partial(data.sample, position)) for position in range(_SAMPLES)]
        yield ("task",), lambda: task.loss_terms(_batch(data.sample(0)))
    for split in splits:
        yield ("data",), partial(data.scored_item, split, 0)
        yield ("task", "test"), lambda split=split: task.evaluate(_batch(data.scored_item(split, 0)), split == "test")  # type: ignore[misc]
    yield ("data",), plan.discover


def _batch(item: Item) -> Item:
    """Make a batch of one. A restoration's images are cropped, as a whole test photo can take minutes."""
    if "degraded" in item:
        sides = {k: _SIDE * x.shape[-1] // item["degraded"].shape[-1] for k, x in item.items() if isinstance(x, Tensor)}
        item = item | {key: item[key][..., :side, :side] for key, side in sides.items()}
    return default_collate([item])


@contextmanager
def _watching(part: Any, on_read: Callable[[str], None]) -> Iterator[None]:
    """Report the name of each attribute that is read from ``part``."""
    kind: Any = type(part)

    def read(self: Any, name: str) -> Any:
        on_read(name)
        return kind.__getattribute__(self, name)

    object.__setattr__(part, "__class__", type(kind.__name__, (kind,), {"__getattribute__": read}))
    try:
        yield
    finally:
        object.__setattr__(part, "__class__", kind)


@contextmanager
def _without_side_effects(task: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in task.modules()}
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        try:
            task.eval()
            yield
        finally:
            for module, mode in modes.items():
                module.training = mode
