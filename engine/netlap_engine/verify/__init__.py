"""Finding the first layer at which two models, or a device and the reference, part ways."""

from netlap_engine.verify.layers import TOLERANCES, Candidate, Case, Report, compare, own_precision
from netlap_engine.verify.sums import run_with_inexact_sums

__all__ = ["TOLERANCES", "Candidate", "Case", "Report", "compare", "own_precision", "run_with_inexact_sums"]
