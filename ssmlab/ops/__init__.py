"""The selective scan and the other operations that the networks are made of."""

from ssmlab.ops.backends import scan_backend, use_backend
from ssmlab.ops.scan import selective_scan, selective_scan_fn
from ssmlab.ops.scan_inputs import ScanInputs

__all__ = ["ScanInputs", "scan_backend", "selective_scan", "selective_scan_fn", "use_backend"]
