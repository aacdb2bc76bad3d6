import pytest

import mdpkit


@pytest.fixture
def verify(tmp_path, monkeypatch):
    """Verify a model's text, saved as model.mdp in an empty working folder."""
    monkeypatch.chdir(tmp_path)

    def run(text, **options):
        (tmp_path / "model.mdp").write_text(text, encoding="utf-8")
        return mdpkit.verify("model.mdp", **options)

    return run
