"""``model.safetensors``: the weights, and all that is needed to rebuild the network. Other people's weights too."""

import hashlib
import inspect
import json
import os
import pkgutil
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import ValidationError
from torch import Tensor, nn

from ssmlab import compat, models
from ssmlab.errors import UserError
from ssmlab.io.files import abbreviate, write_file
from ssmlab.models import adapters, baselines
from ssmlab.models.arguments import as_plain, dotted_name
from ssmlab.store.built_in import MODEL_FILE as MODEL_FILE
from ssmlab.store.built_in import BuiltIn, find_model
from ssmlab.store.card import Inputs, ModelCard
from ssmlab.store.classes import Classes, class_objects, constructed, moved, nested_classes, parse_classes
from ssmlab.store.code import require_unedited
from ssmlab.store.migrations import upgrade_card
from ssmlab.store.versions import VERSIONS
from ssmlab.store.weights import damaged, misfits, part_for, read_tensors, under, unwrappings

_ADAPTER = "ssmlab.models.adapters.Adapter"
OWN_NETWORKS: dict[str, type[nn.Module]] = {
    _ADAPTER: adapters.Adapter,
    **{f"ssmlab.models.{name}": getattr(models, name) for name in models.__all__},
    **{
        f"{baselines.__name__}.{name}": getattr(baselines, name)
        for name in ("Bicubic", "NAFNet", "Restormer", "SwinIR")
    },
}
_PUBLIC_NAMES = {dotted_name(kind): name for name, kind in OWN_NETWORKS.items()}
RECOGNISED = "spandrel"  # stands for the class where spandrel tells the network from its weights


@dataclass(frozen=True)
class StoredModel:
    path: Path
    card: ModelCard
    weights: dict[str, Tensor]
    built: nn.Module | None = None  # other people's weights are identified by building their network
    adapt: str | None = None  # a built-in method's, as its entry names it; never a file's
    series: Path | None = None  # likewise

    @property
    def is_bare(self) -> bool:
        """Whether these are someone else's weights, whose network is not known yet."""
        return not self.card.network

    def needed(self, network: str | None) -> str | None:
        """Return ``network`` if this model has a class of the user's. In a sweep it may be meant for the others."""
        classes = {self.card.network, *nested_classes(self.card.arguments)}
        return None if classes <= {*OWN_NETWORKS, RECOGNISED} else network

    def build(self, network: Classes = None) -> nn.Module:
        """The network in eval mode. A class that is not ssmlab's own is imported only if ``network`` names it."""
        if self.built is not None:
            module = self.built
        elif self.is_bare:
            return self.identified(network).build()
        elif self.card.network == RECOGNISED and network is None:
            module = replace(self, weights=under("model.", self.weights))._recognised().build()
        else:
            module = self.load_into(self._empty_network(network)).eval()
        # With these it is applied as its file would be.
        vars(module).update(ssmlab_card=self.card, ssmlab_adapt=self.adapt, ssmlab_series=self.series)
        return module

    def _empty_network(self, classes: Classes) -> nn.Module:
        named, objects = _named(classes), class_objects(classes)
        stored = moved(self.card.arguments, list(named))
        inner = nested_classes(stored)
        covered = self.card.network in named or (inner and self.card.network in OWN_NETWORKS)
        name = next((name for name in named if name not in inner and not covered), self.card.network)
        needed = list(dict.fromkeys(([] if name in OWN_NETWORKS else [name]) + inner))
        if unnamed := [kind for kind in needed if kind not in named]:
            raise UserError(
                f"{self.path} needs the class {abbreviate(map(repr, unnamed))}, which is not one of ssmlab's networks, "
                "and a file is never trusted to import one. If you trust it, name it: `network='CLASS'`. "
                f"Here CLASS is {','.join(needed)}"
            )
        arguments = stored | named.get(name, {})
        try:
            with torch.random.fork_rng(devices=[]), compat.installed() if needed else nullcontext():
                kind = OWN_NETWORKS.get(name) or objects.get(name) or pkgutil.resolve_name(name)
                with nullcontext() if named else self._within_its_weights():
                    network = kind(**constructed(arguments, objects))
            if not isinstance(network, nn.Module):
                raise TypeError("it is not a torch.nn.Module")
        except (ImportError, AttributeError, TypeError, ValueError, KeyError, RuntimeError) as error:
            remedy = "Check its name and arguments, and that its folder is on PYTHONPATH" if named else "Copy it again"
            raise UserError(f"Cannot build {name} for {self.path}: {error}. {remedy}.") from error
        return network

    def _within_its_weights(self) -> AbstractContextManager[Any]:
        """Stop a constructor that asks for far more than the file has weights for, before it fills that memory."""
        tensors, numbers = 2 * len(self.weights), 2 * sum(x.numel() for x in self.weights.values())

        def count(_module: nn.Module, _name: str, parameter: Tensor) -> None:
            nonlocal tensors, numbers
            tensors, numbers = tensors - 1, numbers - parameter.numel()
            if min(tensors, numbers) < 0:
                raise UserError(f"The weights in {self.path} do not fit the network that it describes. Copy it again.")

        return nn.modules.module.register_module_parameter_registration_hook(count)

    def load_into(self, network: nn.Module) -> nn.Module:
        require_unedited(self.card.code, self.path)
        target, weights = network, self.weights
        if self.is_bare:
            target = network.model if isinstance(network, adapters.Adapter) else network
            try:
                weights = part_for(target.state_dict(), weights)
            except ValueError as error:
                raise UserError(f"Cannot load {self.path}: {error}. Save the one that you want alone.") from error
        self._check_fit(target, weights)
        target.load_state_dict(weights)
        return network

    def _check_fit(self, network: nn.Module, weights: Mapping[str, Tensor]) -> None:
        if differing := misfits(weights, network.state_dict()):
            remedy = (
                "Give the class and the arguments that they were trained with"
                if self.is_bare
                else f"They belong to {self.card.network} with {json.dumps(self.card.arguments)}; choose that model"
            )
            raise UserError(
                f"The weights in {self.path} do not fit this network, at {abbreviate(differing, 3)}. {remedy}. "
                "In a run, model=pretrained takes the network from the checkpoint."
            )

    def identified(self, network: Classes = None) -> "StoredModel":
        """Bare weights with their network: the class that is named, or else what spandrel recognises."""
        if not self.is_bare:
            return self
        if not (named := _named(network)):
            return self._recognised()
        name, arguments = next(iter(named.items()))
        return self.held_by(self._empty_network(network), name, as_plain(arguments))

    def held_by(self, network: nn.Module, name: str, arguments: dict[str, Any]) -> "StoredModel":
        """Bare weights, loaded into a network that the user chose."""
        self.load_into(network)
        if name in OWN_NETWORKS:  # state every argument, since a later release may change a default
            defaults = inspect.signature(OWN_NETWORKS[name]).parameters.values()
            arguments = {p.name: p.default for p in defaults if p.default is not p.empty} | arguments
        try:
            rules = network if isinstance(network, adapters.Adapter) else adapters.measure(network)
        except ValueError as error:
            raise UserError(f"{name} cannot restore images: {error}. Name a class that can.") from error
        if rules is network or not rules.pads:
            return self._described(network, rules, name, arguments)
        return self._described(rules, rules, *describe_adapter(rules, name, arguments))

    def _recognised(self) -> "StoredModel":
        reason = "spandrel does not know its network"
        if adapters.spandrel_registry() is None:
            reason = f"does not say which network it is for. To have that recognised, {adapters.INSTALL_ADVICE}"
        try:
            for weights in unwrappings(self.weights):
                if found := adapters.recognise(weights):
                    return self._described(found[1], found[1], RECOGNISED, {"architecture": found[0]})
        except ValueError as error:
            reason = str(error)
        raise UserError(
            f"{self.path} holds weights from outside ssmlab, and {reason}. "
            "If you have its class, name it: `network='CLASS'`."
        )

    def _described(
        self, network: nn.Module, rules: adapters.Adapter, name: str, arguments: dict[str, Any]
    ) -> "StoredModel":
        inputs = Inputs(channels=rules.channels, scale=rules.scale)
        card = self.card.model_copy(update={"network": name, "arguments": arguments, "inputs": inputs})
        model = StoredModel(self.path, card, network.state_dict(), network.eval())
        return replace(model, card=card.model_copy(update={"variant": model.digest()[:16]}))

    def require(self, *tasks: str) -> None:
        self.card.require(self.path, *tasks)

    def digest(self) -> str:
        total = hashlib.sha256(json.dumps([self.card.network, self.card.arguments], sort_keys=True).encode())
        total.update(safetensors.torch.save(_separate(self.weights)))
        return total.hexdigest()


def describe_adapter(adapter: adapters.Adapter, name: str, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the class and the arguments of an adapter around the class ``name`` with these ``arguments``."""
    sizes = {key: getattr(adapter, key) for key in ("channels", "scale", "multiple", "minimum", "square")}
    return _ADAPTER, {"model": {"_target_": name, **arguments}, **sizes}


def _named(classes: Classes) -> dict[str, dict[str, Any]]:
    return {_PUBLIC_NAMES.get(name, name): arguments for name, arguments in parse_classes(classes).items()}


def _separate(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: x.detach().cpu().clone(memory_format=torch.contiguous_format) for name, x in weights.items()}


def write_model(path: Path, card: ModelCard, weights: Mapping[str, Tensor]) -> None:
    header = json.dumps({"format": VERSIONS["model"], **card.model_dump()}, sort_keys=True)
    write_file(path, safetensors.torch.save(_separate(weights), {"ssmlab": header}))


def load(model: str | PathLike[str], network: Classes = None) -> nn.Module:
    """Return a trained network, on the CPU and in eval mode.

    Args:
        model: A run folder, a ``model.safetensors``, a run's ``.ckpt``, a built-in name, someone else's weights,
            or ``hf://user/repository``.
        network: The class or its dotted name, for a network that is neither ssmlab's own nor known to spandrel.
            It may have arguments, as in ``partial(Net, width=32)`` or ``"mine.Net(width=32)"``. A list, or commas,
            add the classes of its parts.
    """
    return read_model(model, network).build(network)


def read_model(location: str | PathLike[str], network: Classes = None) -> StoredModel:
    """Open a run folder, a model file, a checkpoint, a built-in model or someone else's weights.

    An unfinished run gives its best weights so far. ``network`` names the class of weights that spandrel does not know.
    """
    return read_weights(location).identified(network)


def read_weights(location: str | PathLike[str]) -> StoredModel:
    """As ``read_model``, but someone else's weights are left bare."""
    path, adapt, series = find_model(location), None, None
    if isinstance(path, BuiltIn):
        if path.card:
            name = os.fspath(location)
            card = ModelCard(task=path.task, name=name, variant=name, **path.card)
            return StoredModel(Path(name), card, {}, adapt=path.adapt)
        if path.weights is None:
            raise UserError(f"{location} is a built-in {path.task} method with no network. Give a trained model here.")
        adapt, series, path = path.adapt, path.series, path.weights
    header, weights = read_tensors(path)
    if header is None:
        if not weights:
            raise UserError(f"{path} holds no weights. Give a run folder, or a file with a network's state_dict().")
        header = {"network": "", "arguments": {}, "task": "restoration", "name": path.stem, "unknown_data": True}
    try:
        card = ModelCard.model_validate(header)
    except ValidationError as error:
        raise damaged(path) from error
    return StoredModel(path, upgrade_card(card), weights, adapt=adapt, series=series)
