"""`%load_ext mdpkit`, which gives IPython and Jupyter the cell magic `%%mdp`."""

from __future__ import annotations

from typing import Any

from mdpkit.core.mdp import MDP
from mdpkit.errors import MdpError
from mdpkit.language import Model
from mdpkit.loading import compile_model


def load_ipython_extension(shell: Any) -> None:
    """Register `%%mdp` with `shell`, the IPython shell that is running `%load_ext mdpkit`."""
    from IPython.core.error import UsageError

    def mdp(line: str, cell: str) -> MDP:
        """`%%mdp NAME` compiles the cell, and binds the model to NAME, or else to `mdp`."""
        name = line.strip() or "mdp"
        if not name.isidentifier():
            raise UsageError(f"%%mdp takes the name of a variable, not `{name}`")
        try:
            # The empty line stands for the magic's own, so that messages count as the editor does.
            model = compile_model(Model(f"\n{cell}", path="<cell>"))
        except MdpError as error:
            # IPython shows this kind of error without a traceback.
            raise UsageError(str(error)) from None
        shell.user_ns[name] = model
        return model

    shell.register_magic_function(mdp, "cell")
