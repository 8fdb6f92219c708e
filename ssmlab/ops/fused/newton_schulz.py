"""Muon's iteration as a chain. Its matrices are small, and a BLAS called from Python takes twice as long."""

from torch import Tensor

from ssmlab.ops.cpu.memory import empty
from ssmlab.ops.cpu.product import multiply
from ssmlab.ops.cpu.sums import add_up
from ssmlab.ops.cpu.tiles import in_tiles
from ssmlab.ops.fused.chain import Misfit, Mode, Pass


def newton_schulz(mode: Mode, steps: int, coefficients: tuple[float, float, float], matrices: Tensor) -> Pass:
    """Repeat x <- a x + (b G + c G G) x, with G = x x', on each of ``(count, rows, columns)``. It has no gradient."""
    if mode.training or matrices.ndim != 3:
        raise Misfit
    (a, b, c), result = coefficients, empty(*matrices.shape)

    def iterate(sources: Tensor, targets: Tensor) -> None:
        rows, columns = sources.shape[1:]
        (gram, scaled, factor), spare = empty(3, rows, rows), empty(rows, columns)
        for x, target in zip(sources, targets):
            for step in range(steps):
                out = target if (steps - step) % 2 else spare
                multiply(x, x.T, out=gram)
                multiply(gram, add_up(gram[None], scaled, c), add_up(gram[None], factor, b), factor)
                x = multiply(factor, x, add_up(x[None], out, a), out)

    in_tiles(iterate, 1, matrices, result)
    return result, list
