"""The label of a smooth selects all its `by=` levels."""

import pytest

import multipen as mp
from multipen.arguments.labels import find_terms

LEVELS = ["s(x):gp", "s(x):gq", "s(x):gr"]


def test_smooth_label_selects_all_levels_in_fit_arguments(data):
    model = mp.gam("y ~ g + s(x, by=g) + s(z)", data)
    assert model.fit(tie=[["s(x)"]]).lambdas.equals(model.fit(tie=[LEVELS]).lambdas)
    fixed = model.fit(lambdas={"s(x):gq": 2.0, "s( x )": 0.5}).lambdas
    assert list(fixed[LEVELS]) == [0.5, 2.0, 0.5]
    assert model.fit(bounds={"s(x)": (5, 6)}).lambdas[LEVELS].between(5, 6).all()


def test_exact_label_has_priority_over_levels(data):
    terms = mp.gam("y ~ g + a:g + s(x) + s(x, by=g)", data).prepared.dataset.design.terms
    assert [term.label for term in find_terms("s(x)", terms, "term")] == ["s(x)"]
    with pytest.raises(mp.ArgumentError, match="'a' is unknown"):
        find_terms("a", terms, "term")
