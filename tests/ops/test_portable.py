"""Without AVX-512 the kernels take other branches, which a processor that has it would never compile."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ssmlab.ops.cpu.instructions import AVX512

CHECKS = """
from ssmlab.ops.cpu.instructions import AVX512
from tests.layers import test_fused
from tests.ops import test_scan

assert not AVX512
test_scan.test_the_decay_is_exact_to_float32_over_its_whole_range()
for case in ("odd sizes", "both ways, many"):
    test_fused.test_outputs_and_gradients_match_float64(case)
for width in (8, 16, 21):  # half a vector, a whole one, and a ragged one
    test_scan.assert_matches_reference("cpu", test_scan.random_inputs(2, 37, width, 6, rank=5))
"""


@pytest.mark.skipif(not AVX512, reason="the other tests take these branches here")
def test_the_kernels_are_right_without_avx512():
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", CHECKS], env=generic, cwd=Path(__file__).parents[2], check=True)
