"""A default saved file holds no row values in its fingerprints or its compared levels."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import multipen as mp
from tests.helpers import assert_close


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    emails = [f"person{index // 2}@{'ab'[index // 2 % 2]}.org" for index in range(80)]
    return pd.DataFrame({"email": emails, "x": rng.random(80), "y": rng.normal(size=80)})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.multipen"


def save_and_read_json(results, path):
    results.save(path)
    with zipfile.ZipFile(path) as archive:
        return archive.read("model.json").decode()


def load_probes(results, path, functions=None):
    results.save(path)
    (fingerprint,) = mp.load(
        path, functions
    ).state.model_spec.preprocessor.state.fingerprints.values()
    return fingerprint.inputs[0]


def get_domain(emails):
    return np.array([email.split("@")[1] for email in emails])


def test_identifiers_are_not_saved(people, path):
    results = mp.gam("y ~ get_domain(email)", people).fit()
    assert "person" not in save_and_read_json(results, path)
    assert_close(mp.load(path, {"get_domain": get_domain}).predict(people), results.fittedvalues)
    with pytest.raises(mp.FormulaError, match="returns other values"):
        mp.load(path, {"get_domain": lambda emails: emails})


@pytest.mark.parametrize(
    ("counts", "expected"),
    [([5] * 10, range(10)), ([5] * 11, []), ([20, 5, 4], [0, 1]), ([4] * 10, [])],
)
def test_only_few_shared_labels_are_saved(people, path, counts, expected):
    labels = [f"clinic{index:02}" for index in range(len(counts))]
    look_up = lambda values: [labels.index(value) for value in values]  # noqa: E731
    data = people[: sum(counts)].assign(g=np.repeat(labels, counts))
    document = save_and_read_json(mp.gam("y ~ look_up(g)", data).fit(), path)
    assert [index for index, label in enumerate(labels) if label in document] == list(expected)


def test_changed_lookup_of_identifiers_is_detected_in_memory(people, path):
    scores = dict(zip(people.email, people.x, strict=True))
    look_up = lambda emails: [scores[email] for email in emails]  # noqa: E731
    results = mp.gam("y ~ look_up(email)", people).fit()
    assert "person" not in save_and_read_json(results, path)
    assert_close(mp.load(path, {"look_up": look_up}).predict(people), results.fittedvalues)
    scores["person7@b.org"] += 1
    with pytest.raises(mp.FormulaError, match="returns other values"):
        results.predict(people[:1])


def test_loaded_function_without_probes_still_fills_missing_values(people, path):
    defaults = dict.fromkeys(people.email, 2.0)
    fill = lambda x, emails: np.where(np.isnan(x), [defaults[e] for e in emails], x)  # noqa: E731
    people.loc[3, "x"] = np.nan
    results = mp.gam("y ~ fill(x, email)", people).fit()
    assert "person" not in save_and_read_json(results, path)
    assert results.nobs == len(people)
    assert_close(mp.load(path, {"fill": fill}).predict(people), results.fittedvalues)


def test_loaded_function_may_change_dtype_on_synthetic_labels(people, path):
    look_up = np.vectorize({email: index for index, email in enumerate(people.email)}.get)
    results = mp.gam("y ~ look_up(email)", people).fit()
    results.save(path)
    assert_close(mp.load(path, {"look_up": look_up}).predict(people), results.fittedvalues)


def test_numeric_probes_depend_only_on_minimum_median_and_maximum(people, path):
    square, probes = lambda x: x**2, []
    for power in (1, 3):
        heights = (1.65 + 0.2 * np.linspace(-1, 1, 15) ** power).round(2)
        results = mp.gam("y ~ square(x)", people[:15].assign(x=heights)).fit()
        probes.append(load_probes(results, path, {"square": square}))
    np.testing.assert_array_equal(*probes)


def test_numpy_ufunc_probes_do_not_depend_on_the_data(people, path):
    fits = (mp.gam("y ~ np.sqrt(x)", people.assign(x=x)).fit() for x in (people.x, people.x + 7))
    np.testing.assert_array_equal(*(load_probes(results, path) for results in fits))


@pytest.mark.parametrize("threshold", [0.1, 0.9, 3.0])
def test_load_detects_a_shifted_threshold_in_skewed_data(people, path, threshold):
    function = lambda x: x > threshold  # noqa: E731
    mp.gam("y ~ function(x)", people.assign(x=np.exp(4 * people.y))).fit().save(path)
    with pytest.raises(mp.FormulaError, match="returns other values"):
        mp.load(path, {"function": lambda x: x > 1.01 * threshold})


@pytest.mark.filterwarnings("ignore::multipen.DataWarning")
def test_rare_spelling_of_a_compared_label_is_not_in_the_saved_levels(people, path):
    people.loc[0, "email"] = "PERSON0@a.org"
    results = mp.gam("y ~ I(email == 'person0@a.org')", people).fit()
    saved_model = json.loads(save_and_read_json(results, path))["results"]["model"]
    assert "PERSON0" not in str(saved_model)
    assert_close(mp.load(path).predict(people), results.fittedvalues)
    with pytest.raises(mp.DataError, match="Person0"):
        results.predict({"email": ["Person0@a.org"]})
