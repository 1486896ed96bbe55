"""The examples in the README, the docs and the vignettes run and match the documented output."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import multipen as mp
from multipen.bases import BASES

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    original_bases = dict(BASES)
    yield
    BASES.clear()
    BASES.update(original_bases)


def read_text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read_text(page), re.DOTALL)


def run_page(page):
    """Run the Python blocks of `page` in order, and return their namespace.

    A block whose first line is `# NAME.py` is written to that file instead.
    """
    namespace = {}
    for block in extract_code_blocks(page, "python"):
        if filename_match := re.match(r"# (\w+\.py)\n", block):
            Path(filename_match[1]).write_text(block)
        else:
            exec(block, namespace)
    return namespace


def run_vignette(name):
    namespace = runpy.run_path(ROOT / "vignettes" / f"{name}.py")
    assert Path(f"{name}.png").stat().st_size > 0
    return namespace


PAGES = [
    f"docs/{page.name}"
    for page in sorted(ROOT.glob("docs/*.md"))
    if extract_code_blocks(page, "python")
]


@pytest.mark.parametrize("page", PAGES)
def test_documentation_examples_run_in_order(page):
    assert run_page(page)["results"].converged


def test_readme_matches_first_vignette_and_its_output(capsys):
    run_vignette("first_gam")
    assert read_text("vignettes/first_gam.py").endswith(
        extract_code_blocks("README.md", "python")[0]
    )
    assert capsys.readouterr().out in extract_code_blocks("README.md", "text")


def test_documented_custom_basis_and_penalty_are_tuned(tmp_path):
    namespace = run_page("docs/extending.md")
    results, data, truth = namespace["results"], namespace["data"], namespace["truth"]
    log_lambdas = np.log(results.lambdas.to_numpy())
    for step in 0.5 * np.vstack([np.eye(2), -np.eye(2)]):
        assert results.objective(log_lambdas + step)[0] > results.criterion_value
    unpenalized_lags = mp.gam("y ~ s(x, bs='linear') + lags", data).fit()
    assert np.std(results.fittedvalues - truth) < np.std(unpenalized_lags.fittedvalues - truth)

    knots = unpenalized_lags.model.knots["s(x)"]
    knot_values = unpenalized_lags.predict({"x": knots, "lags": np.zeros((10, 20))}, "terms")[
        "s(x)"
    ]
    interpolated = np.interp(data["x"], knots, knot_values)
    np.testing.assert_allclose(
        unpenalized_lags.predict(which="terms")["s(x)"], interpolated, atol=1e-10
    )
    unpenalized_lags.save("model")
    assert mp.load("model").predict(data).equals(unpenalized_lags.predict(data))
    assert mp.gam("y ~ te(x, z, bs='linear')", data | {"z": truth}, select=True).fit().converged


def test_documented_simulation_costs_match_vignette():
    costs = run_vignette("paper_simulations")["first"].groupby("free_lambdas")["tuning_cost"].mean()
    assert " | ".join(f"{cost:.4f}" for cost in costs) in read_text("docs/error_decomposition.md")


def test_visit_counts_are_overdispersed():
    fits = run_vignette("counts_and_binary")["fits"]
    assert fits["nb"].aic < fits["poisson"].aic


def test_large_data_residual_deviation_equals_noise_level():
    command = [sys.executable, ROOT / "vignettes" / "large_data.py"]
    output = subprocess.check_output(command, text=True)
    standard_deviations = re.findall(r"^(?:centre|inner|outer) +(\S+)$", output, re.MULTILINE)
    assert list(map(float, standard_deviations)) == pytest.approx([5, 5, 5], abs=0.03)
    assert Path("large_data.png").stat().st_size > 0


@pytest.mark.live
def test_vignette_fits_match_r():
    assert all(report.ok for report in run_vignette("checking_with_r")["reports"].values())


@pytest.mark.live
def test_documented_house_price_errors_match_vignette():
    for name, error in run_vignette("house_prices")["scores"].mean().items():
        documented_match = re.search(
            rf"\| {re.escape(name)} \| ([\d.]+)", read_text("docs/grouped.md")
        )
        assert float(documented_match[1]) == pytest.approx(error, abs=1e-3)
