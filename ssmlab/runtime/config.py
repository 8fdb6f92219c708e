"""Check a config against the constructors that will read it, so that no key goes unread and no value is misread."""

import difflib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_type_hints

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError

from ssmlab.errors import UserError

Node = dict[str, Any]

# What the runtime gives each constructor itself.
_SUPPLIED = {
    "data": ("seed",),
    "task": ("network", "optimisation", "testing", "inputs", "scoring"),
    "optimizer": ("params",),
}


@dataclass
class _Top:
    """The keys of conf/config.yaml."""

    name: str
    mode: Literal["train", "test"]
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    checkpoint: str | None
    run_dir: str | None
    runs_dir: str
    scan: str
    paper: dict[str, float] | None
    model: Node
    task: Node
    data: Node
    optimizer: Node
    schedule: Node
    trainer: Node
    test: Node
    logger: Node | None = None
    teacher: Node | None = None


@dataclass
class _Teacher:
    """The first stage of a two-stage model."""

    checkpoint: str | None
    max_steps: Annotated[int, Field(gt=0)]
    batch_size: Annotated[int, Field(gt=0)]
    model: Node
    task: Node
    optimizer: Node
    schedule: Node


def nearest(key: str, valid: Iterable[str]) -> str:
    """Swapped letters first. Otherwise the last part counts twice, so that a key in the wrong section is found too."""

    def likeness(other: str) -> tuple[bool, float]:
        pairs = ((key, other), (key.rpartition(".")[2], other.rpartition(".")[2]))
        return sorted(key) == sorted(other), sum(difflib.SequenceMatcher(None, a, b).ratio() for a, b in pairs)

    return max(valid, key=likeness)


def unknown_key(key: str, valid: Iterable[str]) -> UserError:
    return UserError(f"There is no setting {key!r}. Did you mean {nearest(key, valid)!r}?")


def flatten(node: Mapping[str, Any], prefix: str = "") -> Node:
    flat: Node = {}
    for key, value in node.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def target_of(node: Node, where: str) -> Any:
    if "_target_" not in node:
        raise UserError(f"{where} needs a _target_, the dotted name of its class.")
    try:
        return pkgutil.resolve_name(node["_target_"])
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"Cannot import {node['_target_']} for {where}: {error}. Check the name, "
            "and that its folder is on PYTHONPATH."
        ) from error


def checked(config: Node) -> Node:
    """The config with every value in its parameter's type, and with the constructors' defaults written out."""
    return _checked(config, _Top, "")


def _checked(node: Node, constructor: Callable[..., Any], prefix: str) -> Node:
    supplied = _SUPPLIED.get(prefix.rstrip(".").rpartition(".")[2], ())
    every = inspect.signature(constructor).parameters.values()
    named = {p.name: p for p in every if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name not in supplied}
    hints = _type_hints(constructor)
    result = {}
    for key, value in node.items():
        if (
            key not in named
            and key not in ("_target_", "_partial_")
            and not any(p.kind == p.VAR_KEYWORD for p in every)
        ):
            elsewhere = [] if prefix else flatten({k: v for k, v in node.items() if k in named})
            raise unknown_key(prefix + key, [*(prefix + name for name in named), *elsewhere, "seed"])
        if isinstance(value, dict) and constructor is _Top and key == "teacher":
            result[key] = _checked(value, _Teacher, "teacher.")
        elif isinstance(value, dict) and ("_target_" in value or hints.get(key) in (Node, Node | None)):
            result[key] = _checked(value, target_of(value, prefix + key), f"{prefix}{key}.")
        else:
            result[key] = _converted(value, hints.get(key, Any), prefix + key)
    for name, parameter in named.items():
        if name in result:
            continue
        if parameter.default is parameter.empty and not node.get("_partial_"):
            raise UserError(f"{prefix}{name} has no value. Give it one.")
        if _is_plain(parameter.default):
            result[name] = _converted(parameter.default, Any, name)
    return result


def _type_hints(constructor: Any) -> dict[str, Any]:
    try:
        return get_type_hints(
            constructor.__init__ if inspect.isclass(constructor) else constructor, include_extras=True
        )
    except NameError:  # a user's class may import its types only for the type checker
        return {}


def _is_plain(value: Any) -> bool:
    return (
        all(map(_is_plain, value))
        if isinstance(value, list | tuple)
        else isinstance(value, bool | int | float | str | None)
    )


def _converted(value: Any, hint: Any, key: str) -> Any:
    try:
        adapter = TypeAdapter(hint, config=ConfigDict(coerce_numbers_to_str=True, arbitrary_types_allowed=True))
        converted = adapter.validate_python(value)
    except PydanticUserError:  # a type that only its own constructor can judge
        return value
    except ValidationError as error:
        raise UserError(f"{key}={value!r} will not do. {error.errors()[0]['msg']}.") from None
    if isinstance(converted, tuple):
        converted = list(converted)
    return converted if _is_plain(converted) or isinstance(converted, dict) else value


def arguments_of(node: Node) -> Node:
    return {key: value for key, value in node.items() if key not in ("_target_", "_partial_")}


def constructor_of(node: Node, where: str) -> Callable[..., Any]:
    """A checked node's class with its arguments bound. Only the user's own config ever comes here."""

    def construct(*positional: Any, **supplied: Any) -> Any:
        try:
            nested = {
                key: instantiate(value, _convert_="all")
                for key, value in node.items()
                if isinstance(value, dict) and "_target_" in value
            }
            return target_of(node, where)(*positional, **arguments_of(node) | nested, **supplied)
        except (ValueError, InstantiationException) as error:
            raise UserError(f"Check the settings under {where}: {error}") from error

    return construct


def build(config: Node, key: str, **supplied: Any) -> Any:
    return constructor_of(config[key], key)(**supplied)
