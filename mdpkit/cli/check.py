"""`mdpkit check`: a model's size, and what in it is probably not meant."""

from mdpkit.cli import options
from mdpkit.cli.terminal import aligned, finding_fields, show, show_json


@options.model_command
@options.json
def check(model: str, params: options.Params, objective: str | None, json: bool) -> None:
    """Report a model's size, dead ends, traps and idle parts."""
    from mdpkit import loading
    from mdpkit.language.review import review

    if loading.is_compiled(loading.locate(model)):
        mdp, program = loading.load(model, params=params, objective=objective), None
    else:
        source = loading.read(model)
        mdp, program = source.compile(params, objective), source.program
    warnings = review(mdp, program)
    sizes = {
        "states": mdp.n_states,
        "terminal_states": int(mdp.terminal.sum()),
        "start_states": int((mdp.start > 0).sum()),
        "pairs": mdp.n_pairs,
        "transitions": mdp.transitions.nnz,
    }
    if json:
        listed = list(map(finding_fields, warnings))
        show_json({**sizes, "objective": str(mdp.objective), "warnings": listed})
        return
    rows = [(name.replace("_", " "), f"{size:,}") for name, size in sizes.items()]
    show(aligned([*rows, ("objective", str(mdp.objective))]))
    for warning in warnings:
        show(f"\n{warning.render('warning')}")
