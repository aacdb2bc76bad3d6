"""Small models that between them use everything that a file must keep."""

import numpy as np

import mdpkit

TEXTS = {
    "door": '''
        grid """
        S.#..
        .kD~G
        """
        var has_key: bool = false
        moves up, down, left, right slip 0.1 { cost 1 }
        tile "k" { has_key = true }
        tile "D" wall when not has_key
        tile "~" { chance { 0.1: { cost 30; stop }; else: pass } }
        tile "G" terminal
        minimize total
    ''',
    "robot": """
        table {
            high search -> high prob 0.8 reward 2
            high search -> low prob 0.2 reward 2
            high wait -> high reward 1
            low search -> low prob 0.6 reward 2
            low search -> high prob 0.4 reward -3
            low recharge -> high
            start high
        }
        maximize discounted(0.9)
    """,
    "queues": """
        var q[2]: -1..1
        var mode: {slow, fast} = slow
        start { chance { 0.25: mode = fast; else: pass } }
        action serve(i: 0..1) when q[i] > -1 { q[i] -= 1; won ~ bernoulli(0.3); reward 10 * won }
        action wait { q[0] ~ uniform(-1..1); mode = fast }
        maximize horizon(4, discount=0.9, final=q[0] + 2 * q[1])
    """,
    "ruin": """
        var x: 0..6 = 2
        action bet(n: 1..2) when n <= x and x + n <= 6 { chance { 0.45: x += n; else: x -= n } }
        terminal when x in {0, 6}
        maximize reach(x >= 5)
    """,
    "machine": """
        var wear: 0..3 = 0
        action run when wear < 3 { cost wear; chance { 0.4: wear += 1; else: pass } }
        action repair { cost 4; wear = 0 }
        minimize average
    """,
}

AWKWARD = """
    table {
        "=1+1" "<b>" -> "$x$" reward 1
        "$x$" "[red]" -> "a,b;é" reward 2
        "a,b;é" "@sum" -> "'=quoted" reward 3
        "'=quoted" "$\\bad{$" -> "-x" reward 4
        start "=1+1"
        terminal "-x"
    }
    maximize total
"""


def model(name):
    return mdpkit.loads(TEXTS[name])


def assert_same_model(one, other):
    assert (one.transitions != other.transitions).nnz == 0
    for field in ("rewards", "offsets", "terminal"):
        np.testing.assert_array_equal(getattr(one, field), getattr(other, field))
    np.testing.assert_allclose(one.start, other.start, rtol=1e-15)
    assert one.objective == other.objective
    for state in range(one.n_states):
        assert one.state(state) == other.state(state)
        assert one.actions(state) == other.actions(state)
        assert other.index(**one.state(state)) == one.index(**one.state(state))
