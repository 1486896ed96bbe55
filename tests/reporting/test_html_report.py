"""The self-contained HTML page that `GAMResults.report` writes."""

import base64
import xml.etree.ElementTree as ET

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot as plt

import multipen as mp
from multipen.reporting import page_plots
from r_compat.report import ComparisonRow, Report, compare_absolute
from tests.helpers import simulate_data, simulate_grouped_data

SPECIAL_NAME = '=<script>&_%"$\\frac$ 中'
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def reduce_image_resolution(monkeypatch):
    monkeypatch.setattr(page_plots, "DPI", 30)


def render_sections(results, output_directory, checks=None):
    path = results.report(output_directory / "page.html", checks)
    assert path == output_directory / "page.html"
    page = ET.parse(path).getroot()
    assert not {"script", "link", "a", "iframe"} & {element.tag for element in page.iter()}
    for image in page.iter("img"):
        kind, content = image.get("src").split(",")
        assert kind == "data:image/png;base64"
        assert base64.b64decode(content).startswith(b"\x89PNG")
        assert image.get("alt")
    return {element.find("h2").text: element for element in page.iter("section")}


def get_texts(section, tag):
    return [element.text for element in section.iter(tag)]


def test_page_has_every_section_and_escapes_names(data, tmp_path):
    data = data.rename(columns={"x": SPECIAL_NAME}).assign(
        g=data.g.replace({"q": SPECIAL_NAME + "\n", "r": "W" * 200}), twice=2 * data.a
    )
    with pytest.warns(mp.AliasingWarning):
        results = mp.gam(f"y ~ s(`{SPECIAL_NAME}`) + g + a + twice", data).fit("cv", seed=7)
    summary = results.summary()
    cache_keys = set(results.state.cache)
    page = render_sections(results, tmp_path)
    assert set(results.state.cache) == cache_keys
    assert get_texts(page["Warnings"], "li") == results.warnings
    assert get_texts(page["Summary"], "li") == summary.notes
    assert results.lambdas.index[0] in get_texts(page["Lambdas"], "th")
    errors = summary.tables["Error decomposition"]
    assert get_texts(page["What tuning cost"], "td") == errors.to_numpy().ravel().tolist()
    assert get_texts(page["Seed and versions"], "td") == ["7", *results.versions.values()]
    assert [len(get_texts(element, "img")) for element in page.values()] == [0, 0, 0, 1, 4, 2, 0]


@pytest.mark.parametrize(
    ("formula", "family", "options", "image_count"),
    [
        ("y ~ 1", "gaussian", {}, 0),
        ("y ~ s(x, lam=0.01)", "gaussian", {}, 1),
        ("y ~ te(x, z, k=3)", "gaussian", {"criterion": "cv", "final": "average"}, 2),
        ("count ~ s(x)", "poisson", {}, 2),
        ("constant ~ s(x) + ridge(a + b)", "gaussian", {}, 2),
    ],
)
def test_results_loaded_without_data_give_the_same_tables(
    formula, family, options, image_count, tmp_path
):
    data = simulate_data(0).assign(count=lambda frame: np.exp(frame.y / 2).round(), constant=3.0)
    results = mp.gam(formula, data, family=family).fit(**options)
    results.save(tmp_path / "saved")
    original, loaded = (
        render_sections(results, tmp_path),
        render_sections(mp.load(tmp_path / "saved"), tmp_path),
    )
    assert [get_texts(element, "td") for element in original.values()] == [
        get_texts(section, "td") for section in loaded.values()
    ]
    assert sum(len(get_texts(element, "img")) for element in original.values()) == image_count + 2
    assert sum(len(get_texts(element, "img")) for element in loaded.values()) == image_count


def test_sparse_terms_share_one_image(tmp_path):
    data, groups = simulate_grouped_data(0, p=12)
    page = render_sections(mp.gam(f"y ~ lasso({' + '.join(groups)})", data).fit("cv"), tmp_path)
    assert "Groups" in get_texts(page["Lambdas"], "th")
    assert len(get_texts(page["Terms"], "img")) == 1


def test_plot_limit_keeps_the_terms_with_the_largest_edf(data, tmp_path, monkeypatch):
    monkeypatch.setattr("multipen.postfit.report.MAX_PLOTTED_TERMS", 2)
    terms = render_sections(mp.gam("y ~ a + b + c + s(x)", data).fit(), tmp_path)["Terms"]
    assert [caption.partition(",")[0] for caption in get_texts(terms, "figcaption")] == [
        "a",
        "s(x)",
    ]
    assert "Of 4 terms" in get_texts(terms, "p")[0]


def test_failed_checks_are_displayed(data, tmp_path):
    results = mp.gam("y ~ 1", data).fit()
    rows = [compare_absolute(SPECIAL_NAME, 1, 2, 1e-3).with_note("<why>"), ComparisonRow("edf")]
    failed_report = Report("mgcv", rows, {"R": "4.2"}, ["<note>"])
    section = render_sections(results, tmp_path, failed_report)["Cross-check with R"]
    assert f"{SPECIAL_NAME} [1]" in get_texts(section, "th")
    assert get_texts(section, "td")[:5] == ["differs", "1", "2", "-1.0e+00", "1e-03"]
    assert get_texts(section, "li") == ["[1] <why>.", "<note>"]
    checks = [
        failed_report,
        Report("nlm", [compare_absolute("loss", 1, 1, 1)], {}, []),
        Report("x", [], {}, []),
    ]
    section = render_sections(results, tmp_path, checks)["Cross-check with R"]
    assert get_texts(section, "h3") == ["mgcv: DIFFERS", "nlm: OK", "x: NOT CHECKED"]


def test_failed_report_preserves_the_existing_file(data, tmp_path, monkeypatch):
    results, path = mp.gam("y ~ 1", data).fit(), tmp_path / "page.html"
    path.write_text("old")
    for checks in ("mgcv", True, [None], data, results.check(), Report):
        with pytest.raises(mp.ArgumentError, match="checks must be"):
            results.report(path, checks)
    monkeypatch.setattr(page_plots, "render_residuals", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        results.report(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_report_is_independent_of_pyplot_and_rcparams(data, tmp_path, monkeypatch):
    results = mp.gam("y ~ x", data).fit()
    expected = results.report(tmp_path / "plain.html").read_bytes()
    monkeypatch.delattr(plt, "figure")
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        original_params = dict(matplotlib.rcParams)
        assert results.report(tmp_path / "styled.html").read_bytes() == expected
        assert dict(matplotlib.rcParams) == original_params
