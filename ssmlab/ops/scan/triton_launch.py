"""Launch the Triton scan kernels on tensors. ``ssmlab.ops.scan.operator`` gives the contract."""

import math
from typing import Any

import torch
import triton
from torch import Tensor

from ssmlab.ops.scan import triton_kernels as kernels
from ssmlab.ops.scan.inputs import ScanInputs

SEGMENT = 64
_CARRY_SEGMENTS, _CARRY_TILE = 128, 1024
_CHANNELS, _ENTRIES_A_WARP = 32, 512
_MAX_RANK = 8  # a wider projection of the step size would not fit in registers, and is left to a matrix product
FMA = {"enable_fp_fusion": True}  # Triton's default only up to 3.9
_BACKWARD_PROGRAMS = 8192  # at most; each has scratch memory and a share of the parameters' gradients


def states_shape(batch: int, length: int, width: int, state_size: int) -> tuple[int, ...]:
    return batch, (length + SEGMENT - 1) // SEGMENT if length > SEGMENT else 0, state_size, width


def _by_token(tensor: Tensor) -> Tensor:
    """``(b, L, ...)`` as a matrix with a dense row for each token. Columns of a wider matrix are not copied."""
    matrix = tensor.reshape(tensor.shape[0] * tensor.shape[1], -1)
    return matrix if matrix.stride(1) == 1 else matrix.contiguous()


class _Launcher:
    """One scan's tensors as the kernels take them, and its launch geometry."""

    def __init__(self, inputs: ScanInputs, softplus: bool, reverse: bool) -> None:
        u, delta, A, B, C, D, z, weight, bias = inputs
        self.u, self.rank = u.contiguous(), inputs.rank if inputs.rank <= _MAX_RANK else 0
        (self.batch, length, width), (groups, size) = u.shape, B.shape[2:]
        if weight is not None and not self.rank:
            with torch.autocast(u.device.type, enabled=False):
                delta = delta.float() @ weight.float().T
        self.delta, self.B, self.C = map(_by_token, (delta, B, C))
        self.A = torch.div(A.float().T, math.log(2), out=self.floats(size, width))
        self.weight = weight.T.contiguous() if weight is not None and self.rank else self.A
        self.D, self.bias = (self.floats(width).zero_() if x is None else x.contiguous() for x in (D, bias))
        self.z = self.u if z is None else z.contiguous()
        self.sizes, self.segments = (length, width, size, groups), triton.cdiv(length, SEGMENT)
        block_n = triton.next_power_of_2(size)
        block_d = min(_CHANNELS, triton.next_power_of_2(width // groups), max(1, 8 * _ENTRIES_A_WARP // block_n))
        self.blocks = groups * triton.cdiv(width // groups, block_d)
        self.options = {"SEGMENT": SEGMENT, "BLOCK_N": block_n, "BLOCK_D": block_d, "RANK": self.rank}
        self.options |= {"SOFTPLUS": softplus, "REVERSE": reverse, "GATED": z is not None}
        self.options["num_warps"] = min(8, max(1, block_n * block_d // _ENTRIES_A_WARP))

    def floats(self, *shape: int) -> Tensor:
        return self.u.new_empty(shape, dtype=torch.float32)

    def launch(self, kernel: Any, programs: int, *arguments: Any, **flags: int) -> None:
        """The batch goes on the grid's first axis, since the others stop at 65535."""
        shared = self.weight, self.delta.stride(0), *self.sizes
        with torch.cuda.device_of(self.u):
            kernel[programs, self.blocks](*arguments, *shared, **self.options, **flags, **FMA)

    def inputs(self) -> tuple[Tensor, ...]:
        return self.u, self.delta, self.A, self.B, self.C, self.D, self.z, self.bias

    def strides(self) -> tuple[int, int]:
        return self.B.stride(0), self.C.stride(0)

    def chain(self, values: Tensor, matrix: Tensor, incoming: Tensor, gradient: bool, given: bool = False) -> None:
        """Fill in what enters each segment. What enters the sequence is ``given`` in ``incoming``, or else zero."""
        _, width, size, _ = self.sizes
        sums, elapsed = torch.empty_like(incoming), self.floats(self.batch, self.segments, width)
        arguments = values, self.delta, self.A, matrix, self.z, self.bias, sums, elapsed, matrix.stride(0)
        self.launch(kernels.summarise, self.batch * self.segments, *arguments, GRADIENT=gradient)
        segments = min(_CARRY_SEGMENTS, triton.next_power_of_2(self.segments))
        tile = {"BLOCK_S": segments, "BLOCK_E": _CARRY_TILE // segments}
        with torch.cuda.device_of(self.u):
            kernels.carry[(self.batch * triton.cdiv(size * width, tile["BLOCK_E"]),)](
                sums,
                elapsed,
                self.A,
                incoming,
                self.segments,
                width,
                size,
                **tile,
                GRADIENT=gradient,
                GIVEN=given,
                **FMA,
            )


def _total(shares: Tensor, axis: int) -> Tensor:
    return shares.sum(axis) if shares.shape[axis] > 1 else shares.squeeze(axis)


def forward(inputs: ScanInputs, softplus: bool, reverse: bool, last: Tensor, states: Tensor) -> Tensor:
    scan = _Launcher(inputs, softplus, reverse)
    y, carried, keep_last = torch.empty_like(scan.u), scan.segments > 1, last.numel() > 0
    if carried:
        states = states if states.numel() else scan.floats(*states_shape(scan.batch, *scan.sizes[:3]))
        scan.chain(scan.u, scan.B, states, gradient=False)
    outputs = states if carried else y, y, last if keep_last else y  # y stands in for what is not used
    arguments = *scan.inputs(), *outputs, *scan.strides()
    scan.launch(kernels.scan_forward, scan.batch * scan.segments, *arguments, CARRIED=carried, KEEP_LAST=keep_last)
    return y


def backward(
    inputs: ScanInputs, softplus: bool, reverse: bool, states: Tensor, dy: Tensor, dlast: Tensor | None
) -> ScanInputs:
    scan, dy = _Launcher(inputs, softplus, reverse), dy.contiguous()
    (length, width, size, groups), batch = scan.sizes, scan.batch
    carried, count = scan.segments > 1, batch * scan.segments
    dstates, seeded = dy, carried or dlast is not None
    if seeded:
        dstates = scan.floats(batch, scan.segments, size, width)
    if dlast is not None:
        dstates[:, -1] = dlast.mT
    if carried:
        scan.chain(dy, scan.C, dstates, gradient=True, given=dlast is not None)
    programs, rank = min(count, max(1, _BACKWARD_PROGRAMS // scan.blocks)), scan.rank
    scratch = scan.floats(programs, scan.blocks, SEGMENT, scan.options["BLOCK_D"])
    du, dparameters = torch.empty_like(scan.u), scan.floats(programs, size + 2 + rank, width)
    ddelta = scan.floats(scan.blocks, batch, length, rank) if rank else scan.delta.new_empty(scan.u.shape)
    dz = du if inputs.z is None else torch.empty_like(scan.z)
    dB, dC = (scan.floats(groups, scan.blocks // groups, batch, length, size) for _ in range(2))
    arguments = *scan.inputs(), states if carried else dy, dstates, dy, scratch, du, ddelta, dz, dB, dC, dparameters
    sizes = count, batch * length, *scan.strides()
    flags = {"BLOCK_R": triton.next_power_of_2(max(1, rank)), "CARRIED": carried, "SEEDED": seeded}
    scan.launch(kernels.scan_backward, programs, *arguments, *sizes, **flags)
    totals = dparameters.sum(0)
    dweight = totals[size + 2 :].T
    if rank:
        ddelta = _total(ddelta, 0)
    elif inputs.delta_weight is not None:
        with torch.autocast(dy.device.type, enabled=False):
            dweight = ddelta.flatten(0, 1).T @ inputs.delta.float().flatten(0, 1)
            ddelta = ddelta @ inputs.delta_weight.float()
    dB, dC = (_total(shares, 1).movedim(0, 2) for shares in (dB, dC))
    return ScanInputs(du, ddelta, totals[:size].T, dB, dC, totals[size], dz, dweight, totals[size + 1])
