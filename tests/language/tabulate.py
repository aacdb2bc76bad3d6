"""A compiled model in plain Python terms, after a check of the storage form."""

import numpy as np

import mdpkit


def check_storage(mdp):
    matrix = mdp.transitions
    assert matrix.indices.dtype == matrix.indptr.dtype == mdp.offsets.dtype == np.int32
    assert matrix.has_canonical_format
    assert (matrix.data > 0).all()
    assert (abs(matrix.sum(axis=1) - 1) <= 2 * np.diff(matrix.indptr) * np.finfo(float).eps).all()
    assert abs(mdp.start.sum() - 1) < 1e-12
    for state in np.flatnonzero(mdp.terminal).tolist():
        pair = mdp.offsets[state]
        assert mdp.actions(state) == ["-"]
        assert (mdp.rewards[pair], matrix[pair, state]) == (0, 1)


def name_of(mdp, state):
    """The tuple of a state's values; with one variable, just its value."""
    if state == mdp.names.end:
        return "end"
    values = [tuple(v) if isinstance(v, list) else v for v in mdp.state(state).values()]
    return values[0] if len(values) == 1 else tuple(values)


def states(mdp):
    return [name_of(mdp, state) for state in range(mdp.n_states)]


def start(mdp):
    return {name_of(mdp, state): mdp.start[state] for state in np.flatnonzero(mdp.start).tolist()}


def steps(mdp):
    """By state and action: the expected reward, and the probability of each next state."""
    check_storage(mdp)
    names, matrix, found = states(mdp), mdp.transitions, {}
    for state in np.flatnonzero(~mdp.terminal).tolist():
        for pair, label in enumerate(mdp.actions(state), mdp.offsets[state]):
            row = slice(*matrix.indptr[pair : pair + 2])
            following = dict(
                zip((names[k] for k in matrix.indices[row]), matrix.data[row], strict=True)
            )
            found[names[state], label] = mdp.rewards[pair], following
    return found


def compiled(text, **params):
    """`loads`, with an objective if the text has none."""
    return mdpkit.loads(text if "imize" in text else f"{text}\nmaximize total", params=params)
