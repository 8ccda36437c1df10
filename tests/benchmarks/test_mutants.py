"""A small part of the mutation benchmark, through the real command."""

import pytest

from benchmarks import mutants


@pytest.mark.slow
def test_damaged_regressors_are_refused_and_sound_ones_are_not(tmp_path):
    artifacts = mutants.measure(tmp_path, ["regressor"], range(1))
    assert [a.passes["modelmake"] for a in artifacts if not a.changed] == [True] * 4
    damaged = [a for a in artifacts if a.changed]
    assert len(damaged) > 20
    assert [a.name for a in damaged if a.passes["modelmake"]] == []
    assert any(a.passes["cosine"] for a in damaged)
