import pytest

import mdpkit
from mdpkit.resources import bundled_models


@pytest.mark.parametrize("name", bundled_models())
def test_every_bundled_model_has_properties_and_keeps_them(name):
    report = mdpkit.verify(name, examples=3)
    assert report.ok, report
    assert {tally.status for tally in report.properties} == {"passed"}
    assert not report.unchecked
