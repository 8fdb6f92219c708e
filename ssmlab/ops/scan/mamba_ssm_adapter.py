"""Call the CUDA kernel of mamba-ssm, which takes time as the last axis."""

from importlib import import_module

from torch import Tensor

from ssmlab.ops.scan.inputs import ScanInputs
from ssmlab.ops.scan.reference import chunked_scan
from ssmlab.ops.second_order import with_second_derivative

_MAX_WIDTH = 65535
_MAX_STATE = 256
_KERNEL_CHUNK = 2048


def takes_scan(inputs: ScanInputs) -> bool:
    """Whether the kernel's launch grid and its 32-bit offsets can hold this scan."""
    (batch, length, width), size = inputs.u.shape, inputs.A.shape[1]
    saved = batch * width * -(-length // _KERNEL_CHUNK) * size
    return width <= _MAX_WIDTH and size <= _MAX_STATE and max(saved, batch * length * width) < 2**31


def scan(inputs: ScanInputs, softplus: bool, reverse: bool) -> Tensor:
    """Return y alone. The kernel's last state has no gradient, so a scan that needs it uses another back end."""
    u, delta, A, B, C, D, z, weight, bias = inputs

    def time_last(tensor: Tensor) -> Tensor:
        tensor = tensor.to(u.dtype).movedim(1, -1)
        return (tensor.flip(-1) if reverse else tensor).contiguous()

    if weight is not None:
        delta = delta @ weight.T.to(delta.dtype)
    y = import_module("mamba_ssm.ops.selective_scan_interface").selective_scan_fn(
        time_last(u),
        time_last(delta),
        A.float().contiguous(),
        time_last(B),
        time_last(C),
        D=None if D is None else D.float().contiguous(),
        z=None if z is None else time_last(z),
        delta_bias=None if bias is None else bias.float().contiguous(),
        delta_softplus=softplus,
    )
    y = (y.flip(-1) if reverse else y).transpose(1, 2)
    return with_second_derivative(y, lambda *x: chunked_scan(ScanInputs(*x), softplus, reverse)[0], *inputs)
