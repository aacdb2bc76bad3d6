"""`mdpkit.solve` with no options on `families`, against three peers that a user would trust.

    python -m tests.benchmarks.cliffs [FAMILY ...]

The peers are Storm's sound mode, QuantEcon, and policy iteration written plainly with SciPy. Each
runs in a process of its own, is stopped after `LIMIT` seconds, and counts if all its values are
within 1e-6 of ours. If none counts, the ratio is taken to that limit.
"""

import multiprocessing
import sys
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import spsolve

from tests.benchmarks import peers
from tests.benchmarks.families import FAMILIES
from tests.benchmarks.timing import geometric_mean, header, median_time, ours, row

LIMIT = 10.0


def as_workload(mdp):
    """The model as rewards to maximize, in which a step into the target earns its probability."""
    objective, states = mdp.objective, np.arange(mdp.n_states).repeat(np.diff(mdp.offsets))
    R = mdp.transitions @ objective.target if objective.is_probability else mdp.rewards
    return SimpleNamespace(
        mdp=mdp,
        P=mdp.transitions,
        R=objective.sign * R * ~mdp.ends[states],
        offsets=mdp.offsets,
        states=states,
        discount=objective.discount,
    )


def plain_scipy(work):
    objective, P, R, firsts = work.mdp.objective, work.P, work.R, work.offsets[:-1]
    n, ends = P.shape[1], work.mdp.ends

    def greedy(q):
        best = np.maximum.reduceat(q, firsts)
        (tops,) = np.nonzero(q >= best[work.states])
        return best, tops[tops.searchsorted(firsts)]

    def induction():
        values = np.zeros(n)
        for _ in range(objective.steps):
            values, _ = greedy(R + work.discount * (P @ values))
        return values

    def proper_policy():
        graph = sp.csr_array((P.data, P.indices, P.indptr[work.offsets]), (n, n))
        steps = dijkstra(graph.T, indices=np.flatnonzero(ends), unweighted=True, min_only=True)
        return greedy(-np.minimum.reduceat(steps[P.indices], P.indptr[:-1]))[1]

    def iteration():
        policy = proper_policy() if ends.any() else greedy(R)[1]
        while True:
            A = sp.eye_array(n) - sp.diags_array(work.discount * ~ends) @ P[policy]
            if objective.is_average:
                solved = spsolve(sp.hstack([np.ones((n, 1)), A.tocsc()[:, 1:]], "csc"), R[policy])
                values, answer = np.r_[0, solved[1:]], np.full(n, solved[0])
            else:
                values = answer = spsolve(A.tocsc(), R[policy])
            if not np.isfinite(values).all():
                return answer
            best, better = greedy(q := R + work.discount * (P @ values))
            if not (switch := best > q[policy] + 1e-12 * (1 + np.abs(best))).any():
                return answer
            policy = np.where(switch, better, policy)

    def read(values):
        return objective.sign * values + (objective.target if objective.is_probability else 0)

    return lambda: (iteration if objective.steps is None else induction, read)


def quantecon(work, method):
    objective = work.mdp.objective
    if objective.steps is not None:
        return peers.quantecon_horizon(work, objective.steps)
    return peers.quantecon(work, method)


PEERS = {
    "Storm, sound": peers.sound_storm,
    "QuantEcon, mpi": partial(quantecon, method="mpi"),
    "QuantEcon, pi": partial(quantecon, method="pi"),
    "SciPy": plain_scipy,
}


def _time_peer(peer, family, pipe):
    build, size = FAMILIES[family]
    warnings.simplefilter("ignore")
    if peer.startswith("QuantEcon"):
        PEERS[peer](as_workload(build(10)))()[0]()  # Its kernels are compiled on first use.
    contestant = PEERS[peer](as_workload(build(size)))
    pipe.send("ready")
    contestant()[0]()
    pipe.send("solved once")
    pipe.send(median_time(contestant, budget=0.5))


def time_peer(peer, family):
    """The peer's seconds and values, or None if it fails or takes too long."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_time_peer, args=(peer, family, theirs))
    process.start()
    theirs.close()
    try:
        for seconds in 6 * LIMIT, LIMIT:
            if not ours.poll(seconds):
                return None
            ours.recv()
        return ours.recv()
    except EOFError:
        return None
    finally:
        process.kill()


def race(family):
    build, size = FAMILIES[family]
    mdp = build(size)
    seconds, solution = median_time(ours(lambda: mdp), budget=1)
    assert solution.error_bound <= 1e-6
    times = {"none": LIMIT}
    objective = mdp.objective
    for peer in PEERS:
        if peer.startswith("QuantEcon") and objective.discount == 1 and objective.steps is None:
            continue
        result = time_peer(peer, family)
        if result and np.allclose(result[1], solution.values, 0, 1e-6 + solution.error_bound):
            times[peer] = result[0]
    fastest = min(times, key=times.get)
    row(family, f"{mdp.n_states:,}", fastest, times[fastest], seconds, times[fastest] / seconds)
    # Storm says inf for any total that a policy may never end, so it can be right by accident.
    return times[fastest] / seconds if np.isfinite(solution.values).all() else None


if __name__ == "__main__":
    header("family", "states", "fastest correct peer", "peer, s", "mdpkit, s", "ratio")
    ratios = [ratio for family in sys.argv[1:] or FAMILIES if (ratio := race(family))]
    print(f"\nGeometric mean {geometric_mean(ratios):.1f}, least {min(ratios):.1f}.")
