"""Text columns: dates and numbers as strings, spelling variants of a level, and level order."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

import multipen as mp

DATES = pd.date_range("2020-12-20 09:30", periods=12, freq="33D")
DECOMPOSED = unicodedata.normalize("NFD", "Zürich")


def make_frame(labels):
    labels = list(labels) * 3
    return pd.DataFrame({"g": labels, "y": np.random.default_rng(0).normal(size=len(labels))})


@pytest.mark.parametrize("markers", [[], ["", "n/a"]])
@pytest.mark.parametrize(
    "date_format",
    [
        *("%Y-%m-%d", "%d-%b-%Y", "%b %d, %Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y", "%d%b%Y"),
        *("%A, %d %B %Y", "%Y-%m", "%b-%y", "%d/%m/%Y %I:%M %p", "%Y%m%dT%H%M%S", "%c", "%Y-W%V"),
    ],
)
def test_dates_as_text_are_reported(date_format, markers):
    frame = make_frame([*DATES.strftime(date_format), *markers])
    with pytest.warns(mp.DataWarning, match="'g' holds dates as text"):
        mp.gam("y ~ g", frame)
    with pytest.raises(mp.DataError, match="'g' holds dates as text"):
        mp.gam("y ~ s(g)", frame)
    assert not mp.gam("y ~ factor(g)", frame).warnings


@pytest.mark.parametrize(
    "template",
    [
        *("{} kg", "{}.5kg", "${},200", "{}%", "<0.{}", "≥ {}", "{},50 €", "USD {}", "({})"),
        *("{} °C", "{} mg/dL", "{} visits", "-${}", "{}K", "{} m²"),
    ],
)
def test_formatted_numbers_are_rejected(template):
    frame = make_frame(map(template.format, range(1, 10)))
    with pytest.raises(mp.DataError, match="'g' looks numeric") as error:
        mp.gam("y ~ g", frame)
    assert repr(template.format(1)) in str(error.value)
    assert not mp.gam("y ~ factor(g)", frame).warnings


@pytest.mark.parametrize(
    "labels",
    [
        [f"{age}-{age + 4}" for age in range(0, 60, 5)],
        [f"{age}-{age + 4} years" for age in range(0, 60, 5)],
        ["1st", "2nd", "3rd", *(f"{rank}th" for rank in range(4, 14))],
        [f"{rank}th grade" for rank in range(4, 14)],
        [f"A{index}" for index in range(12)],
        [f"{index}A" for index in range(12)],
        [f"Site {index}" for index in range(12)],
        [f"20{year:02}-{year + 1:02}" for year in range(5, 15)],
        DATES.strftime("%B").unique(),
        ["2WD", "4WD"],
        ["<18", "18-64", ">64"],
        ["<=50K", ">50K"],
        ["10 mg", "20 mg", "40 mg", "placebo"],
        ["AA", "Aa", "aa"],
        ["plot 1 12", "plot 11 2"],
        ["Macon", "Mâcon"],
    ],
    ids=lambda labels: labels[0],
)
def test_ordinary_labels_emit_no_warning(labels):
    model = mp.gam("y ~ g", make_frame(labels))
    assert not model.warnings
    assert model.exog.shape[1] == len(labels)


VARIANTS = [
    ("north", "North", "letter case"),
    ("Straße", "STRASSE", "letter case"),
    ("New York", "New  York", "spaces"),
    ("New York", "New\u00a0York", "spaces"),
    ("A 1", "A1", "spaces"),
    ("Zürich", DECOMPOSED, "Unicode normal form"),
    ("north", "\ufeffnorth", "Unicode normal form"),
]


@pytest.mark.parametrize(("level", "variant", "difference"), VARIANTS)
def test_level_variants_emit_a_warning(level, variant, difference):
    frame = make_frame([level, variant, "other"])
    with pytest.warns(mp.DataWarning, match=f"differ only by .*{difference}"):
        mp.gam("y ~ g", frame)
    assert not mp.gam("y ~ factor(g)", frame).warnings


@pytest.mark.parametrize(("level", "variant"), [case[:2] for case in VARIANTS])
def test_variant_of_a_random_effect_level_is_rejected(level, variant):
    results = mp.gam("y ~ s(g, bs='re', lam=1)", make_frame([level, "second", "third"])).fit()
    with pytest.raises(mp.DataError) as error:
        results.predict({"g": ["second", variant]})
    assert f"{variant!r}, where {level!r} was fitted" in str(error.value)
    assert results.predict({"g": ["unseen"]}).notna().all()


def test_levels_sort_as_in_r():
    # The output of sort() in R 4.5 after icuSetCollate(locale = "en_US").
    expected = [
        *("_a", "(0,5]", "[5,9)", "<5", ">5", "$1", "10 x", "9 x", "a b", "a-b", "ac", "Ærø"),
        *("Åland", "Alpha", "cote", "coté", "côte", "Côte d", "Ébène", "Eden", "Łódź", "Lyon"),
        *("Ørsted", "Oslo", "peña", "Penz", "Straße", "Strasz", "zebra", "Zürich"),
    ]
    model = mp.gam("y ~ 0 + factor(g)", make_frame(sorted(expected)))
    assert list(model.exog) == [f"factor(g)[{level}]" for level in expected]
