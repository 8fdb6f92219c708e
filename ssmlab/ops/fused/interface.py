"""When a layer may run fused, and the call that runs it."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module
from torch.utils.module_tracker import ModuleTracker

from ssmlab.ops.scan.backends import requested_backend, scan_backend
from ssmlab.ops.second_order import needs_plain_torch

Chain = Literal[
    "mamba", "residual_mamba", "local_context", "spatial_ssm", "channel_ssm", "correlation", "newton_schulz"
]
_PLAIN = (Tensor, nn.Parameter)


def may_fuse(x: Tensor) -> bool:
    """Whether a layer may run fused on ``x``: in eager mode on the CPU back end, in float32 or under autocast.

    The compiler, exporters and the FLOP counter need to see single operators, so nothing is fused under them.
    """
    return (
        not (torch.compiler.is_compiling() or torch.jit.is_tracing())
        and type(x) in _PLAIN
        and x.is_cpu
        and not (torch._C._len_torch_dispatch_stack() or needs_plain_torch())
        and (
            x.dtype == torch.float32
            or (torch.is_autocast_enabled("cpu") and x.dtype == torch.get_autocast_dtype("cpu"))
        )
        and x.numel() > 0
        and requested_backend() in ("auto", "cpu")
        and scan_backend(x.device) == "cpu"
    )


def _has_global_hooks() -> bool:
    """Whether a hook is set on all modules. Those of the FLOP counter are left out, as they only note names."""
    hooks = (
        *torch_module._global_forward_pre_hooks.values(),
        *torch_module._global_forward_hooks.values(),
        *torch_module._global_backward_pre_hooks.values(),
        *torch_module._global_backward_hooks.values(),
    )
    return bool(hooks) and not all(isinstance(getattr(hook, "__self__", None), ModuleTracker) for hook in hooks)


def is_stock(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether using the module's weights is the same as calling it.

    It must be exactly of this ``kind``, so not wrapped or parametrized, and have no hook, which pruning also sets.
    """
    return (
        type(module) is kind
        and not (module._forward_hooks or module._forward_pre_hooks)
        and not (module._backward_hooks or module._backward_pre_hooks)
        and "forward" not in module.__dict__
        and not _has_global_hooks()
    )


@cache
def _function() -> Any:
    return import_module("ssmlab.ops.fused.function")  # it imports numba, which a GPU machine need not have


def fuse(chain: Chain, x: Tensor, weights: Sequence[Tensor | None], *settings: Any) -> Tensor | None:
    """Run a chain and return its float32 result.

    Returns ``None`` if the tensors' types or shapes do not suit it. The caller then goes operator by operator, and
    torch reports any error.
    """
    if not all(w is None or (type(w) in _PLAIN and w.dtype == torch.float32 and w.is_cpu) for w in weights):
        return None
    return _function().run(chain, settings, [x.float(), *weights])
