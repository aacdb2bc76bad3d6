"""Where the grammars and the bundled models are: inside a wheel, or beside a checkout's package."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "grammars").is_dir() else _PACKAGE.parent

GRAMMARS = _ROOT / "grammars"
MODELS = _ROOT / "models"


def bundled_models() -> dict[str, Path]:
    """The file of each bundled model, by name, in alphabetical order."""
    return {path.stem: path for path in sorted(MODELS.glob("*.mdp"))}
