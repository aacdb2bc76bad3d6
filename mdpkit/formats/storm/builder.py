"""In this program Storm builds a model. It imports nothing of mdpkit, so that it starts fast.

Its argument is the job as JSON. In the job's folder it writes `model.umb`, and `report.json` with
either the `objective` that the property stands for, or a `fault` and its `help`.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import stormpy

logic: Any = stormpy.logic

_FORMS = (
    "mdpkit reads P [F b], P [a U b], their bounds <=k, R [F b], R [C], R [C<=k], "
    "R [Cdiscount=g], R [LRA], T [F b] and LRA [b], each with min=? or max=?"
)
_UNNAMED = "default"
"""What Storm's export calls a reward structure without a name."""
_OUTSIDE = "out_of_bounds"
_BOUND = r"(?:(?:steps)?(<=?)(?P<steps>.+?))?"


class Refusal(Exception):
    """A fault, and how to go on."""


def build(path: str, constants: dict[str, Any], query: str | None, folder: str) -> str | None:
    """Write the model, and return the objective of its property, if there is one."""
    program, chosen = _parse(path, query)
    if (kind := program.model_type.name) not in ("MDP", "DTMC"):
        raise Refusal(f"it is a {kind}; mdpkit reads MDPs and discrete-time Markov chains", None)
    _check_constants(program, constants)
    program, properties = stormpy.instantiate_constants(program, constants, chosen)
    formulas = [_apart_from_labels(each.get_raw_formula(), program) for each in properties]
    conditions: dict[str, Any] = {}

    def label(condition: Any) -> str:
        if isinstance(condition, logic.AtomicLabelFormula):
            return str(condition)
        if "[" in str(condition):
            raise Refusal(f"the condition `{condition}` holds a property of its own", _FORMS)
        conditions[name := f"{{{condition}}}"] = condition
        return f"'{name}'"

    first = next((each.name for each in getattr(program, "reward_models", ())), "")
    objective = _objective(formulas[0], kind == "DTMC", first, label) if formulas else None
    model = stormpy.build_model(program, options=_options(formulas))
    if _OUTSIDE in model.labeling.get_labels() and list(model.labeling.get_states(_OUTSIDE)):
        hint = "`storm --explchecks` names the command"
        raise Refusal("a command takes a variable out of its range", hint)
    for name, condition in conditions.items():
        holds = stormpy.model_checking(model, logic.Property("", condition, set()))
        model.labeling.add_label(name)
        model.labeling.set_states(name, holds.get_truth_values_vector())
    options = stormpy.io.UmbExportOptions()
    options.compression = stormpy.io.CompressionMode.NO_COMPRESSION
    stormpy.io.export_to_umb(model, Path(folder, "model.umb"), options=options)
    return objective


def _parse(path: str, query: str | None) -> tuple[Any, list[Any]]:
    """Return the symbolic model, and a list of the property to solve, if there is one."""
    if path.lower().endswith(".jani"):
        program, listed = stormpy.parse_jani_model(path)
    else:
        program = stormpy.parse_prism_program(path, prism_compatibility=True, simplify=False)
        listed = []
    named = {each.get_name(): each for each in listed}
    if query in named or (query is None and len(named) == 1):
        return program, [named[query] if query else listed[0]]
    if named and query != "" and "[" not in (query or ""):
        fault = f"it has no property `{query}`" if query else "it has several properties"
        raise Refusal(fault, f"give one of these as the objective: {', '.join(named)}")
    try:
        return program, [stormpy.parse_property(query, program)] if query else []
    except (RuntimeError, stormpy.exceptions.StormError) as error:
        hint = "write a PRISM property in the model's names, or `maximize ...` or `minimize ...`"
        raise Refusal(f"in the objective: {_plain(error)}", hint) from None


def _check_constants(program: Any, given: dict[str, Any]) -> None:
    undefined = [constant.name for constant in program.constants if not constant.defined]
    if strays := [name for name in given if name not in undefined]:
        listing = f"those without a value are {', '.join(undefined)}" if undefined else None
        raise Refusal(f"it has no constant `{strays[0]}` without a value", listing)
    if missing := [name for name in undefined if name not in given]:
        hint = f"set each as a parameter, as in --set {missing[0]}=1"
        raise Refusal(f"these constants have no value: {', '.join(missing)}", hint)


def _apart_from_labels(formula: Any, program: Any) -> Any:
    """Storm names a condition by its text, and so would take a variable `done` for that label."""
    manager = program.expression_manager
    labels = ["init", "deadlock", *(each.name for each in getattr(program, "labels", ()))]
    twins = [manager.get_variable(name) for name in labels if manager.has_variable(name)]
    both = stormpy.expressions.Expression.And
    return formula.substitute(
        {v: both(v.get_expression(), v.get_expression()) for v in twins if v.has_boolean_type()}
    )


def _options(formulas: list[Any]) -> Any:
    options = stormpy.BuilderOptions(formulas) if formulas else stormpy.BuilderOptions()
    options.set_build_all_labels()
    options.set_build_all_reward_models()
    options.set_build_state_valuations()
    options.set_build_choice_labels()
    # Without this, a variable that leaves its range wraps around. Storm's exploration checks would
    # catch that too, but they also refuse probabilities whose sum is rounded.
    options.set_add_out_of_bounds_state()
    return options


def _objective(
    formula: Any, is_chain: bool, first_rewards: str, label: Callable[[Any], str]
) -> str:
    """Translate a property. `label` names a condition, which Storm evaluates later."""
    if not isinstance(formula, logic.OperatorFormula) or formula.has_bound:
        raise Refusal(f"`{formula}` does not ask for a value", _FORMS)
    if not (formula.has_optimality_type or is_chain):
        raise Refusal(f"`{formula}` depends on the policy", "write min=? or max=?")
    is_min = formula.has_optimality_type and formula.optimality_type.name.lower() == "minimize"
    path = formula.subformula
    if isinstance(formula, logic.ProbabilityOperatorFormula):
        term = _probability(path, label)
    elif isinstance(formula, logic.LongRunAverageOperatorFormula):
        # In a bare name, a reward structure would hide the label.
        term = f"average(reward=1 if {label(path)} else 0)"
    elif isinstance(formula, logic.TimeOperatorFormula):
        term = _expectation(path, "1", label)
    else:
        name = formula.reward_name if formula.has_reward_model_name() else first_rewards
        term = _expectation(path, f'"{name or _UNNAMED}"', label)
    if term is None:
        raise Refusal(f"there is no objective for `{formula}`", _FORMS)
    return f"{'minimize' if is_min else 'maximize'} {term}"


def _probability(path: Any, label: Callable[[Any], str]) -> str | None:
    if isinstance(path, logic.EventuallyFormula):
        return f"reach({label(path.subformula)})"
    if not isinstance(path, logic.UntilFormula | logic.BoundedUntilFormula):
        return None
    left, right = path.left_subformula, path.right_subformula
    # The bindings do not say whether a bound is strict, or counts rewards.
    bound = re.fullmatch(
        rf"\(?{re.escape(str(left))}\)? U{_BOUND} \(?{re.escape(str(right))}\)?", str(path)
    )
    if not bound:
        return None
    within = f", within={_steps(bound)}" if bound["steps"] else ""
    until = "" if str(left) == "true" else f", until=not {label(left)}"
    return f"reach({label(right)}{until}{within})"


def _expectation(path: Any, reward: str, label: Callable[[Any], str]) -> str | None:
    if isinstance(path, logic.EventuallyFormula):
        return f"arrival({label(path.subformula)}, reward={reward})"
    if isinstance(path, logic.LongRunAverageRewardFormula):
        return f"average(reward={reward})"
    if not (summed := re.fullmatch(rf"C{_BOUND}(?:discount=(?P<discount>.+))?", str(path))):
        return None
    discount = summed["discount"] or "1"
    if summed["steps"]:
        return f"horizon({_steps(summed)}, discount={discount}, reward={reward})"
    return (
        f"discounted({discount}, reward={reward})"
        if summed["discount"]
        else f"total(reward={reward})"
    )


def _steps(bound: re.Match[str]) -> str:
    return bound["steps"] if bound[1] == "<=" else f"{bound['steps']} - 1"


def _plain(error: Exception) -> str:
    return re.sub(r"^\w+Exception: ", "", str(error)) or type(error).__name__


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    try:
        report = {"objective": build(**job)}
    except Refusal as refusal:
        report = dict(zip(("fault", "help"), refusal.args, strict=True))
    except (RuntimeError, MemoryError, stormpy.exceptions.StormError) as error:
        report = {"fault": _plain(error), "help": None}
    Path(job["folder"], "report.json").write_text(json.dumps(report), "utf-8")
