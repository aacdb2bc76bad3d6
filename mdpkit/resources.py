"""The release's number, and where its grammars and models are: in a wheel, or in a checkout."""

from functools import cache
from pathlib import Path

VERSION = "0.2.0"

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "grammars").is_dir() else _PACKAGE.parent

GRAMMARS = _ROOT / "grammars"
MODELS = _ROOT / "models"


@cache
def bundled_models() -> dict[str, Path]:
    """The file of each bundled model, by name, in alphabetical order."""
    return {path.stem: path for path in sorted(MODELS.glob("*.mdp"))}
