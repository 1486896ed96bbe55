"""Summaries as text, HTML, CSV and LaTeX: values, escaping, alignment and truncation."""

import csv
import io
import re
import xml.etree.ElementTree as ET

import pandas as pd
import pytest

import multipen as mp
from multipen.reporting.cells import measure_width, wrap_text
from multipen.reporting.summary import Summary
from tests.helpers import CRITERIA, FORMULA

SPECIAL_NAME = '=1+<script>&_%"'


@pytest.mark.parametrize("criterion", CRITERIA)
def test_tables_match_the_results_and_a_tuned_loss_is_labeled_optimistic(criterion, data):
    results = mp.gam(FORMULA, data).fit(criterion)
    summary = results.summary()
    lines = {line.split()[0]: line.split()[1:] for line in str(summary).splitlines()}
    assert float(lines["g[T.q]"][0]) == pytest.approx(results.params["g[T.q]"], rel=1e-3)
    assert float(lines["g[T.q]"][1]) == pytest.approx(results.bse["g[T.q]"], rel=1e-3)
    assert float(lines["s(x)"][0]) == pytest.approx(results.lambdas["s(x)"], rel=1e-2)
    assert float(lines["s(x)"][3]) == pytest.approx(results.edf["s(x)"], abs=0.01)
    assert ("optimistic" in str(summary)) == (criterion != "reml")


def test_loss_at_fixed_lambdas_is_not_labeled_optimistic(data):
    assert "optimistic" not in str(mp.gam("y ~ s(x, lam=0.01)", data).fit("cv").summary())


def make_summary(text):
    """Return a summary with `text` in the formula, header, table and notes."""
    table = pd.DataFrame({text: [text, "-1.5"]}, [text, "plain"])
    return Summary("Title", text, {text: text, "n": "1"}, {text: table}, [text])


def test_names_are_escaped(data):
    summary = (
        mp.gam(f"y ~ `{SPECIAL_NAME}` + s(x)", data.rename(columns={"a": SPECIAL_NAME}))
        .fit()
        .summary()
    )
    for output in (summary.as_html(), summary._repr_html_()):
        page = ET.fromstring(output)
        assert SPECIAL_NAME in [cell.text for cell in page.iter("th")]
        assert {"tex2jax_ignore", "mathjax_ignore"} <= set(page.get("class").split())
    assert f"'{SPECIAL_NAME}" in [row[1] for row in csv.reader(io.StringIO(summary.as_csv()))]
    assert r"=1+\textless{}script\textgreater{}\&\_\%\texttt{\char34}" in summary.as_latex()


@pytest.mark.parametrize("text", ["=A1", "+a", "-1+A1", "@a", "\ta", "\ra", " =A1", '=",\n"'])
def test_csv_cells_are_not_spreadsheet_formulas(text):
    rows = list(csv.reader(io.StringIO(make_summary(text).as_csv(), newline="")))
    cells = {cell for row in rows for cell in row}
    assert {len(row) for row in rows} == {5}
    assert {f"'{text}", "-1.5"} <= cells
    assert text not in cells


def test_csv_values_match_the_parametric_table(data):
    results = mp.gam(FORMULA, data).fit()
    cells = pd.read_csv(io.StringIO(results.summary(0.1).as_csv()), index_col=[0, 1, 2])
    values, table = cells["value"].sort_index(), results.parametric_table(0.1)
    assert list(table.index) == ["Intercept", "g[T.q]", "g[T.r]"]
    assert table["pvalue"].equals(results.pvalues[:3])
    assert table["lower"].equals(results.conf_int(0.1)[0][:3])
    for heading, column in {"coef": "coef", "std err": "std_error", "0.95]": "upper"}.items():
        displayed = [values["Parametric terms", label, heading] for label in table.index]
        assert displayed == pytest.approx(list(table[column]), rel=1e-3)


def test_control_characters_are_escaped():
    summary = make_summary("a\n\n\x1b[2J\u202e")
    for output in (summary.as_text(), summary.as_html(), summary.as_latex()):
        assert output.replace("\n", "").isprintable()
    assert r"a\n\n\x1b[2J\u202e" in summary.as_text()


@pytest.mark.parametrize(
    ("name", "escaped"),
    [
        ("$a--b$", r"\$a-{}-b\$"),
        ("é e\u0301 í", r"\'{e} \'{e} \'{\i}"),
        ("λΩ", r"$\lambda$$\Omega$"),
        ("中", r"\multipenchar{中}{4E2D}"),
    ],
)
def test_latex_escapes_names_portably(name, escaped):
    text = make_summary(name).as_latex()
    assert rf"{escaped} & {escaped} \\" in text
    assert (r"\providecommand" in text) == ("multipenchar" in escaped)


def test_wide_characters_and_combining_marks_align():
    table = pd.DataFrame({"coef": ["1"] * 3}, ["中文", "abcd", "abce\u0301"])
    lines = Summary("Title", "y ~ x", {"n": "1", "p": "2"}, {"T": table}, []).as_text().splitlines()
    assert [line.count(" ") for line in lines[-4:-1]] == [73] * 3


@pytest.mark.parametrize("text", ["中" * 50, "a " * 40, "a" * 19 + " " + "b" * 70, " " + "a" * 30])
def test_wrap_respects_the_width_and_removes_only_spaces(text):
    lines = wrap_text(text, 20, "  ")
    assert all(line.strip() and measure_width(line) <= 20 for line in lines)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")


def test_long_table_is_truncated_only_for_display(data):
    summary = mp.gam("y ~ factor(n)", data.assign(n=data.index % 80)).fit().summary()
    for output in (str(summary), summary._repr_html_()):
        assert "... 40 more" in output
        assert output.count("factor(n)[T.") == 39
    assert summary.as_html().count("factor(n)[T.") == 79
    assert summary.as_csv().count("factor(n)[T.") == 79 * 6
    tabulars = re.findall(r"\\begin\{tabular.*?\\end\{tabular", summary.as_latex(), re.DOTALL)[1:]
    assert [tabular.count("factor(n){[}T.") for tabular in tabulars] == [21, 22, 22, 14]
    assert all("Parametric terms" in tabular for tabular in tabulars)


def test_long_label_is_truncated_only_for_display():
    label = f"ridge({' + '.join(f'v{j}' for j in range(200))})"
    summary = Summary(
        "Title", label, {"n": "1", "p": "2"}, {"T": pd.DataFrame({"edf": ["1"]}, [label])}, [label]
    )
    for output in (summary.as_text(), summary._repr_html_()):
        assert "v100" not in output
        assert output.count("v199)") == 3
    for output in (summary.as_html(), summary.as_latex(), summary.as_csv()):
        assert output.count("v100") == 3
    assert max(map(len, summary.as_text().splitlines())) == 78
    assert max(map(len, summary.as_latex().splitlines())) <= 100


def test_undefined_statistic_is_labeled_undefined(data):
    summary = mp.gam("y ~ x", data.assign(y=3.0)).fit().summary()
    assert summary.header["Deviance explained"] == "undefined"
