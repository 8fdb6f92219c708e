"""List the scan's back ends, check each against the reference, and say how to get a faster one."""

import argparse
import os
import platform
from collections.abc import Callable

import ssmlab
from ssmlab.allocator import lasting_imports
from ssmlab.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command has no options."""


def _fused_error() -> float:
    """Return the relative error of a CU-Mamba block, whose two halves use every CPU kernel."""
    import torch

    from ssmlab.layers.ssm_blocks import ChannelSSM, SpatialSSM
    from ssmlab.ops.scan.trial import relative_error

    block = torch.nn.Sequential(SpatialSSM(40, 4), ChannelSSM(40, state_size=4))
    shapes = {name: weight.shape for name, weight in block.named_parameters()}

    def apply(x: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
        return torch.func.functional_call(block, dict(zip(shapes, weights)), x)

    def inputs(random: Callable[..., torch.Tensor]) -> list[torch.Tensor]:
        return [random(2, 7, 9, 40), *(0.3 * random(*shape) for shape in shapes.values())]

    return relative_error(apply, apply, inputs, torch.device("cpu"))  # float64 goes through plain PyTorch


def _why_no_card() -> str:
    from ssmlab.runtime import hardware

    if cards := hardware.visible_cards():
        return f"The {cards[0].name} is too old for any build of torch that ssmlab runs on."
    if cards := hardware.installed_cards():
        return f"CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']} hides the {cards[0].name}."
    return "No NVIDIA driver reports a card, so ssmlab runs on the CPU. If there is a card, install its driver."


def run(options: argparse.Namespace) -> None:
    with lasting_imports():
        import torch

        from ssmlab.ops.scan.backends import BACKENDS, scan_backend, scan_error, unavailable_reason, use_backend
        from ssmlab.ops.scan.trial import TOLERANCE
        from ssmlab.runtime import hardware
        from ssmlab.runtime.environment import describe_device

    print(f"ssmlab {ssmlab.__version__}, Python {platform.python_version()}, torch {torch.__version__}")
    present = {"cpu": True, "cuda:0": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    wrong, advice = [], []
    for device in (torch.device(name) for name, there in present.items() if there):
        if device.type == "cuda":
            advice.append(hardware.gpu_advice(device))
        if not hardware.has_kernels(device):
            continue
        print(f"\n{device}: {describe_device(device)}. It uses: {scan_backend(device)}")
        for name in BACKENDS:
            if reason := unavailable_reason(name, device):
                print(f"  {name:10} not available: it {reason}")
                continue
            error = scan_error(name, device)
            if name == "cpu":
                with use_backend(name):
                    error = float(torch.tensor([error, _fused_error()]).max())  # unlike Python's, this max keeps a NaN
            print(f"  {name:10} {'ok' if error < TOLERANCE else 'WRONG'}, {error:.1e} from the float64 reference")
            wrong += [] if error < TOLERANCE else [f"{name} on {device}"]
    if not present["cuda:0"]:
        advice = [hardware.MAC_ADVICE if present["mps"] else hardware.gpu_advice() or _why_no_card()]
    for line in filter(None, advice):
        print(f"\n{line}")
    if wrong:
        raise UserError(f"Wrong results from {', '.join(wrong)}. Choose a back end that is ok with SSMLAB_SCAN=NAME.")
