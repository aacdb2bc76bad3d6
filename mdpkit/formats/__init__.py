"""This package writes models and results for other tools, and reads their files for `load`."""

import os

from mdpkit.core.files import EXPORTS, check_name
from mdpkit.core.mdp import MDP
from mdpkit.formats.arrays import to_arrays, to_pairs
from mdpkit.formats.common import check_exportable
from mdpkit.formats.tables.csv_output import write_csv
from mdpkit.formats.tables.writing import to_table, write_table

__all__ = ["export", "to_arrays", "to_pairs", "to_table", "write_csv"]


def export(mdp: MDP, path: str | os.PathLike[str], *, mean_rewards: bool = False) -> None:
    """Write a model to a file that other tools and `load` can read.

    A `ModelWarning` says if a UMB file has negative rewards, which PRISM drops.

    Args:
        mdp: The model.
        path: A `.umb` file for Storm and PRISM, or a `.csv` table of transitions.
        mean_rewards: For a table, as in `to_table`. UMB always holds mean rewards.

    Raises:
        MdpError: The model has durations, or the file cannot be written. An existing one is
            left as it was.
        LimitError: The model is too large for this format.
    """
    check_exportable(mdp)
    if check_name(path, *EXPORTS) == ".umb":
        from mdpkit.formats.umb.writing import write_umb

        write_umb(mdp, path)
    else:
        write_table(mdp, path, mean_rewards)
