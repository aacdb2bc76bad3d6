"""From text to matrices: mdpkit beside Storm, which builds the same model from PRISM text."""

import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import mdpkit
from mdpkit.loading import read


def slippery_grid(n=1000):
    rows = "\n".join(["S" + "." * (n - 1), *["." * n] * (n - 2), "." * (n - 1) + "G"])
    ours = f'''grid """\n{rows}\n"""
        moves up, down, left, right slip 0.2 {{ cost 1 }}
        tile "G" terminal
        minimize total'''
    go = {
        "up": "(r'=max(r-1,0))",
        "right": f"(c'=min(c+1,{n - 1}))",
        "down": f"(r'=min(r+1,{n - 1}))",
        "left": "(c'=max(c-1,0))",
    }
    ways = list(go.values())
    commands = "\n".join(
        f"[{name}] !done -> 0.8:{ways[k]} + 0.1:{ways[k - 1]} + 0.1:{ways[k - 3]};"
        for k, name in enumerate(go)
    )
    theirs = f"""mdp
        formula done = r={n - 1} & c={n - 1};
        module grid r: [0..{n - 1}]; c: [0..{n - 1}];
        {commands}
        endmodule
        rewards !done: 1; endrewards"""
    return ours, theirs


def queueing_network(n=99):
    ours = f"""var q[3]: 0..{n} = 0
        action route(to: 0..1) {{
            cost q[0] + q[1] + 2 * q[2]
            chance {{
                0.4: q[to] = min(q[to] + 1, {n})
                0.2: if q[0] > 0 and q[2] < {n} {{ q[0] -= 1; q[2] += 1 }}
                0.15: if q[1] > 0 and q[2] < {n} {{ q[1] -= 1; q[2] += 1 }}
                0.25: q[2] = max(q[2] - 1, 0)
            }}
        }}
        minimize discounted(0.99)"""
    serve = "0.2:(a'=a-da)&(c'=c+da) + 0.15:(b'=b-db)&(c'=c+db) + 0.25:(c'=max(c-1,0))"
    theirs = f"""mdp
        formula da = a>0 & c<{n} ? 1 : 0;
        formula db = b>0 & c<{n} ? 1 : 0;
        module queues a: [0..{n}]; b: [0..{n}]; c: [0..{n}];
        [first] true -> 0.4:(a'=min(a+1,{n})) + {serve};
        [second] true -> 0.4:(b'=min(b+1,{n})) + {serve};
        endmodule
        rewards true: a + b + 2*c; endrewards"""
    return ours, theirs


BESIDE_STORM = {"slippery grid": slippery_grid, "queueing network": queueing_network}

ALONE = {
    "ten dice in one action": """action roll {
            let sum = 0
            for i in 1..10 { die ~ uniform(1..6); sum += die }
            reward sum
        }
        maximize average""",
    "a chain": """var x: 0..999_999 = 0
        action go { chance { 0.9: x += 1; else: x = max(x - 1, 0) } }
        terminal when x == 999_999
        maximize total""",
    "a band in a box of 10^12": """var x: 0..999_999 = 0
        var y: 0..999_999 = 0
        action east when x - y < 5 { x += 1 }
        action north when y - x < 5 { y += 1 }
        terminal when x + y == 100_000
        maximize total""",
}


def timed(task, repeats=3):
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = task()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds), result


def memory_ratio(text):
    """The peak while compiling, over the arrays of the finished model."""
    tracemalloc.start()
    mdp = mdpkit.loads(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    matrix, names = mdp.transitions, mdp.names
    arrays = [matrix.data, matrix.indices, matrix.indptr, mdp.rewards, mdp.offsets, mdp.start]
    arrays += [mdp.terminal, names.action_codes, *(each.codes for each in names.variables)]
    return peak / sum(array.nbytes for array in arrays)


def storm_build(text):
    import stormpy

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.prism")
        path.write_text(text)
        return stormpy.build_model(stormpy.parse_prism_program(str(path)))


def row(name, seconds, mdp, *rest):
    assert np.allclose(mdp.transitions.sum(axis=1), 1)
    cells = name, f"{mdp.n_states:,}", f"{mdp.transitions.nnz:,}", f"{seconds:.3g}", *rest
    print("|", " | ".join([*cells, "", "", ""][:7]), "|", flush=True)


def main():
    print("| model | states | transitions | mdpkit, s | Storm, s | speed-up | peak / model |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    mdpkit.load("inventory")
    for name, write in BESIDE_STORM.items():
        ours, theirs = write()
        seconds, mdp = timed(lambda text=ours: mdpkit.loads(text))
        storm_seconds, built = timed(lambda text=theirs: storm_build(text))
        sizes = built.nr_states, built.nr_choices, built.nr_transitions
        assert sizes == (mdp.n_states, mdp.n_pairs, mdp.transitions.nnz), name
        ratios = f"{storm_seconds / seconds:.1f}x", f"{memory_ratio(ours):.1f}x"
        row(name, seconds, mdp, f"{storm_seconds:.3g}", *ratios)
    for name, text in ALONE.items():
        row(name, *timed(lambda text=text: mdpkit.loads(text)))
    row("Jack's car rental", *timed(lambda: mdpkit.load("car_rental")))
    inventory = read("inventory")
    row("inventory, new parameters", *timed(lambda: inventory.compile({"rate": 3.0}), 101))


if __name__ == "__main__":
    main()
