"""`mdpkit check` reports a model's size, and what in it is probably not meant."""

import warnings

from mdpkit.cli import options
from mdpkit.cli.terminal import show, show_json
from mdpkit.display.alignment import aligned
from mdpkit.errors import ModelWarning


@options.model_command
@options.json
def check(model: str, params: options.Params, objective: str | None, json: bool) -> None:
    """Report a model's size, dead ends, traps and idle parts."""
    from mdpkit import loading
    from mdpkit.language.review import review

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ModelWarning)
        if loading.is_compiled(loading.locate(model)):
            mdp, world = loading.load(model, params=params, objective=objective), None
        else:
            source = loading.read(model)
            mdp, world = loading.compile_model(source, params, objective), source.world(params)
    findings = [w.message.diagnostic for w in caught if isinstance(w.message, ModelWarning)]
    findings += review(mdp, world)
    sizes = {
        "states": mdp.n_states,
        "terminal_states": int(mdp.terminal.sum()),
        "start_states": int((mdp.start > 0).sum()),
        "pairs": mdp.n_pairs,
        "transitions": mdp.operator.flat_size,
    }
    notes = {}
    if not mdp.operator.is_flat:
        sizes["stored_probabilities"] = mdp.operator.stored_size
        notes["transitions"] = " at most, if multiplied out"
    if json:
        show_json({**sizes, "objective": str(mdp.objective), "warnings": findings})
        return
    rows = [
        (name.replace("_", " "), f"{size:,}{notes.get(name, '')}") for name, size in sizes.items()
    ]
    show(aligned([*rows, ("objective", str(mdp.objective))]))
    for warning in findings:
        show(f"\n{warning.render('warning')}")
