"""This package checks a model's properties and the Bellman invariants over its parameters' ranges.

- `api.verify` takes settings of the parameters from `ranges`, and runs the `checks` on each.
- `solved` solves a setting, and gives each value as an interval that holds the exact one.
- `properties` decides a property in each state. It evaluates claims with `evaluation`, which leaves
  terms such as `value` to `queries`, and arithmetic to `intervals`.
- `exact` decides, in fractions, the cases of a small model that the intervals leave open.
- A failure is shrunk by `ranges`, and goes through `explanations` into the `report`.
"""

from mdpkit.verification.api import verify
from mdpkit.verification.report import Failure, Report, Tally

__all__ = ["Failure", "Report", "Tally", "verify"]
