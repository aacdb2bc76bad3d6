"""The checker. It accepts or rejects bounds, and knows nothing of how they were found.

| module | holds |
| --- | --- |
| `rounding` | the floating-point model, and every constant that an error bound rests on |
| `residuals` | Bellman residuals, each with a bound on its rounding error |
| `checks` | the inequalities that bounds on a sum or on a gain must meet |
| `induction` | the error of backward induction, which is its own proof |
| `contraction` | the error of a tiny discounted problem's values, and of those under logit choice |
"""
