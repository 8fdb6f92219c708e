"""The Mamba layer and its two-way form, with the parameter names and initialisation of mamba-ssm and Vim."""

import math
import re
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ssmlab.layers.decoding import DecodingLayer, InferenceParams, keep_last_steps
from ssmlab.layers.submodules import convolve_causally, is_stock_causal
from ssmlab.ops import ScanInputs, selective_scan, selective_scan_with_state, selective_state_update
from ssmlab.ops.fused import fuse, is_stock, may_fuse

# Pruning, parametrizations and wrappers keep a parameter under a longer name, such as A_log_orig.
_NO_WEIGHT_DECAY = re.compile(r"(parametrizations\.)?(A(_b)?_log|D(_b)?)(_orig|\..*)?|dt_proj(_b)?\..*bias.*")


def marked(values: Tensor, mark: Literal["_no_weight_decay", "_no_reinit"]) -> nn.Parameter:
    """A parameter with one of the attributes that training scripts written for mamba-ssm look for."""
    parameter = nn.Parameter(values)
    setattr(parameter, mark, True)
    return parameter


def step_size_bias(count: int, dt_min: float, dt_max: float, floor: float, like: Tensor) -> Tensor:
    """The inverse softplus of log-uniform step sizes."""
    dt = like.new_empty(count, dtype=torch.promote_types(like.dtype, torch.float32))
    dt = dt.uniform_(math.log(dt_min), math.log(dt_max)).exp().clamp(min=floor)
    return (dt + torch.log(-torch.expm1(-dt))).to(like.dtype)


def decay_rates(A_log: Tensor) -> Tensor:
    """Return A = -exp(A_log), in float32 or wider."""
    return -A_log.to(torch.promote_types(A_log.dtype, torch.float32)).exp()


class Mamba(DecodingLayer):
    """Mamba (Gu and Dao, 2023), from ``(b, L, d_model)`` to the same shape.

    ``in_proj`` makes x and a gate z; x goes through a causal convolution and SiLU; ``x_proj`` gives each
    token its step size, B and C; the scan's gated result goes through ``out_proj``.

    Args:
        d_model: Features of a token.
        d_state: Size N of each channel's state.
        d_conv: Width of the causal convolution.
        expand: Channels of the scan, for each feature.
        dt_rank: Rank of the step-size projection; by default ``ceil(d_model / 16)``.
        dt_min, dt_max, dt_init_floor: The step sizes start log-uniform in this range, and not under the floor.
        dt_init, dt_scale: The step-size projection starts uniform within, or constant at, ``dt_scale / sqrt(dt_rank)``.
        conv_bias, bias: Whether the convolution, and the two outer projections, have a bias.
        use_fast_path: Whether the whole layer may run as one fused function. The result is the same.
        layer_idx: Where ``inference_params`` keeps this layer's states, when decoding token by token.
        device, dtype: Of the parameters. ``A_log`` and ``D`` stay float32 or wider.
        recurrence: ``False`` gives the control of an ablation: the same layer with no state, y = D u silu(z). It has
            no ``x_proj``, ``dt_proj`` or ``A_log``, and from the same seed its other weights start the same.

    >>> Mamba(8)(torch.zeros(2, 5, 8)).shape
    torch.Size([2, 5, 8])
    """

    def __init__(
        self,
        d_model: int,
        d_state: int = 16,
        d_conv: int = 4,
        expand: float = 2,
        dt_rank: int | Literal["auto"] | None = "auto",
        dt_min: float = 1e-3,
        dt_max: float = 0.1,
        dt_init: Literal["random", "constant"] = "random",
        dt_scale: float = 1.0,
        dt_init_floor: float = 1e-4,
        conv_bias: bool = True,
        bias: bool = False,
        use_fast_path: bool = True,
        layer_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        recurrence: bool = True,
    ) -> None:
        super().__init__()
        if dt_init not in ("random", "constant"):
            raise NotImplementedError(f"dt_init must be 'random' or 'constant', not {dt_init!r}.")
        self.d_model, self.d_state, self.d_conv, self.expand = d_model, d_state, d_conv, expand
        self.d_inner = int(expand * d_model)
        self.dt_rank = math.ceil(d_model / 16) if dt_rank == "auto" or not dt_rank else dt_rank
        self.dt_range, self.dt_init, self.dt_scale = (dt_min, dt_max, dt_init_floor), dt_init, dt_scale
        self.conv_bias, self.use_fast_path, self.layer_idx = conv_bias, use_fast_path, layer_idx
        self.recurrence = recurrence
        self.in_proj = nn.Linear(d_model, 2 * self.d_inner, bias, device, dtype)
        self.conv1d, self.x_proj, self.dt_proj, self.A_log, self.D = self._new_direction()
        self.out_proj = nn.Linear(self.d_inner, d_model, bias, device, dtype)

    def _new_direction(self) -> tuple[nn.Conv1d, Any, Any, Any, nn.Parameter]:
        """Make conv1d, x_proj, dt_proj, A_log and D for one direction. With no recurrence the middle three are None."""
        width, taps, like = self.d_inner, self.d_conv, self.in_proj.weight
        place: dict[str, Any] = {"device": like.device, "dtype": like.dtype}
        conv1d = nn.Conv1d(width, width, taps, groups=width, padding=taps - 1, bias=self.conv_bias, **place)
        x_proj = nn.Linear(width, self.dt_rank + 2 * self.d_state, bias=False, **place)
        dt_proj, bound = nn.Linear(self.dt_rank, width, **place), self.dt_scale * self.dt_rank**-0.5
        nn.init.uniform_(dt_proj.weight, -bound if self.dt_init == "random" else bound, bound)
        dt_proj.bias = marked(step_size_bias(width, *self.dt_range, like), "_no_reinit")
        D = like.new_ones(width, dtype=torch.promote_types(like.dtype, torch.float32))
        A_log = marked(torch.arange(1.0, self.d_state + 1).log().repeat(width, 1).to(D), "_no_weight_decay")
        selection: tuple[Any, Any, Any] = (x_proj, dt_proj, A_log) if self.recurrence else (None, None, None)
        return conv1d, *selection, marked(D, "_no_weight_decay")

    def no_weight_decay(self) -> list[nn.Parameter]:
        """Return the parameters to exempt from weight decay: ``A_log``, ``D`` and the step size's bias."""
        return [parameter for name, parameter in self.named_parameters() if _NO_WEIGHT_DECAY.fullmatch(name)]

    def forward(self, hidden_states: Tensor, inference_params: InferenceParams | None = None) -> Tensor:
        if inference_params is not None:
            return self._decode(hidden_states, inference_params)
        weights = may_fuse(hidden_states) and self.fused_weights()
        if weights and (y := fuse("mamba", hidden_states, weights)) is not None:
            return y.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else y
        x, z = self._input_and_gate(hidden_states)
        y, *back = [self._scan(x, z, *direction, reverse=i > 0) for i, direction in enumerate(self._directions())]
        return self.out_proj(torch.lerp(y, back[0], 0.5) if back else y)

    def fused_weights(self) -> list[Tensor | None] | None:
        """The weights as the fused layer takes them, or ``None`` if it would not compute what this one does."""
        projections = [self.in_proj, self.out_proj]
        weights: list[Tensor | None] = []
        for conv1d, x_proj, dt_proj, A_log, D in self._directions():
            projections += [x_proj] if self.recurrence else []
            if not all(is_stock(layer, nn.Linear) and layer.bias is None for layer in projections):
                return None
            if not is_stock_causal(conv1d) or (self.recurrence and not is_stock(dt_proj, nn.Linear)):
                return None
            selection = (x_proj.weight, dt_proj.weight, dt_proj.bias, A_log) if self.recurrence else (None,) * 4
            weights += conv1d.weight, conv1d.bias, D, *selection
        return [projections[0].weight, projections[1].weight, *weights] if self.use_fast_path else None

    def _directions(self) -> list[tuple[nn.Conv1d, Any, Any, Any, Tensor]]:
        return [(self.conv1d, self.x_proj, self.dt_proj, self.A_log, self.D)]

    def _input_and_gate(self, tokens: Tensor) -> list[Tensor]:
        """Project the tokens to x and z. With a product for each, neither is strided and no gradients are joined."""
        if not is_stock(self.in_proj, nn.Linear):
            return list(self.in_proj(tokens).chunk(2, -1))
        biases = (None, None) if self.in_proj.bias is None else self.in_proj.bias.chunk(2)
        return [nn.functional.linear(tokens, half, bias) for half, bias in zip(self.in_proj.weight.chunk(2), biases)]

    def _scan(
        self,
        x: Tensor,
        z: Tensor,
        conv1d: nn.Conv1d,
        x_proj: nn.Linear,
        dt_proj: nn.Linear,
        A_log: Tensor,
        D: Tensor,
        reverse: bool,
    ) -> Tensor:
        u = convolve_causally(conv1d, x, reverse)
        if not self.recurrence:
            return (D * u * nn.functional.silu(z)).to(u.dtype)
        return selective_scan(self._select(u, z, x_proj, dt_proj, A_log, D), reverse=reverse)

    def _select(
        self, u: Tensor, z: Tensor, x_proj: nn.Linear, dt_proj: nn.Linear, A_log: Tensor, D: Tensor
    ) -> ScanInputs:
        delta, B, C = x_proj(u).unsqueeze(-2).split([self.dt_rank, self.d_state, self.d_state], -1)
        inputs = ScanInputs(u, delta.squeeze(-2), decay_rates(A_log), B, C, D, z)
        if is_stock(dt_proj, nn.Linear):
            return inputs._replace(delta_weight=dt_proj.weight, delta_bias=dt_proj.bias)
        return inputs._replace(delta=dt_proj(inputs.delta))

    def _state_shape(self) -> tuple[int, ...]:
        if not self.recurrence or hasattr(self, "A_b_log"):
            raise NotImplementedError("Only a layer with one forward scan can decode token by token.")
        return self.d_inner, self.d_state

    def _prefill(self, hidden_states: Tensor, conv_state: Tensor, ssm_state: Tensor) -> Tensor:
        x, z = self._input_and_gate(hidden_states)
        keep_last_steps(conv_state, x)
        u = convolve_causally(self.conv1d, x)
        y, last = selective_scan_with_state(self._select(u, z, self.x_proj, self.dt_proj, self.A_log, self.D))
        ssm_state.copy_(last)
        return self.out_proj(y)

    def _next(self, token: Tensor, conv_state: Tensor, ssm_state: Tensor) -> Tensor:
        x, z = self._input_and_gate(token)
        u = self._convolve_next(x, conv_state)
        delta, B, C = self.x_proj(u).split([self.dt_rank, self.d_state, self.d_state], -1)
        dt, A = self.dt_proj(delta), decay_rates(self.A_log)
        return self.out_proj(selective_state_update(ssm_state, u, dt, A, B, C, self.D, z, dt_softplus=True))


class BiMamba(Mamba):
    """Bi-Mamba (Zhu et al., 2024): the mean of a scan each way, between shared projections.

    It takes ``Mamba``'s arguments. It cannot decode token by token, as each output depends on the later tokens.
    Both directions are initialised by Mamba's rules; Vim leaves the reverse step size at torch's default.
    """

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.conv1d_b, self.x_proj_b, self.dt_proj_b, self.A_b_log, self.D_b = self._new_direction()

    def _directions(self) -> list[tuple[nn.Conv1d, Any, Any, Any, Tensor]]:
        return [*super()._directions(), (self.conv1d_b, self.x_proj_b, self.dt_proj_b, self.A_b_log, self.D_b)]

    def _decode(self, hidden_states: Tensor, inference_params: InferenceParams) -> Tensor:
        raise NotImplementedError("BiMamba reads the later tokens too, so it cannot decode token by token.")


def stock_mamba_weights(layer: Any) -> list[Tensor | None] | None:
    """``fused_weights`` for a block that fuses the layer in, or ``None`` if the layer is hooked or of another kind."""
    return layer.fused_weights() if is_stock(layer, Mamba) or is_stock(layer, BiMamba) else None
