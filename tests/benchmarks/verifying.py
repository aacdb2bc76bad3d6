"""How long `verify` takes: on textbook models, and beside one solve as a model grows."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import mdpkit

TEXTBOOK = ["frozen_lake", "recycling_robot", "gambler", "inventory", "car_rental"]
SIZES = [10_000, 100_000, 1_000_000]

WEAR = """
param size = 10
var wear: 0..size - 1
action keep { cost wear / size; chance { 0.7: wear = min(wear + 1, size - 1); else: pass } }
action repair(n: 1..min(3, wear)) { cost 1 + n; wear -= n }
minimize discounted(0.95)

property "wear never helps": value(wear = wear + 1) >= value
property "no repair beats the optimum": all(q(repair(n)) >= value for n in 1..min(3, wear))
property "a new machine is kept" when wear == 0: optimal(keep)
"""


def timed(function, *arguments, **options):
    began = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - began


def row(label, model, **options):
    solution, solving = timed(lambda: mdpkit.solve(mdpkit.load(model, **options)))
    report, verifying = timed(mdpkit.verify, model, **options)
    assert {tally.status for tally in report.properties} == {"passed"}, report
    assert report.ok, report
    cases = sum(tally.exercised for tally in report.properties)
    print(
        f"| {label} | {solution.mdp.n_states:,} | {report.settings} | {cases:,} "
        f"| {solving:.3f} | {verifying:.2f} |"
    )


def main():
    print("| model | states | settings | cases | load and solve, s | verify, s |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    with TemporaryDirectory() as folder:
        path = Path(folder, "wear.mdp")
        path.write_text(WEAR)
        for size in 10, SIZES[-1]:  # Loads numba and its kernels.
            mdpkit.verify(path, params={"size": size})
        for name in TEXTBOOK:
            row(name, name)
        for size in SIZES:
            row("wear", path, params={"size": size})


if __name__ == "__main__":
    main()
