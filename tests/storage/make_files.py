"""Write files of the current format version, with their expected results.

Run as `python -m tests.storage.make_files`. The files of a released version never change.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import multipen as mp
from multipen.storage import archive
from tests.helpers import simulate_smooth_data

FILES_DIRECTORY = Path(__file__).parent / "files"
TRANSFORMS = (
    "y ~ s(x, k=4) + center(a) + standardize(b) + cr(z, df=3, constraints='center')"
    " + cc(t, df=3, constraints='center') + poly(c, 2, raw=TRUE) + town + s(o, m=1, k=4)"
)
MODELS = {
    "smooths": (
        "y ~ s(x, k=6) + s(c, bs='ps', m=3, k=6, by=g) + s(t, bs='cc', k=5) + s(h, bs='re')"
        " + te(x, z, k=3) + s(a, o, k=6) + g + poly(b, 2) + scale(count) + bs(w, df=3)",
        {"weights": "w"},
        {},
    ),
    "counts": (
        "count ~ s(x, bs='cr', k=5) + ridge(a + b, S=unit) + relevel(g, 'q') + np.tanh(z)",
        {"family": "nb", "exposure": "w"},
        {"folds": 3},
    ),
    "sparse": ("y ~ enet(a + b + c + h) + I(x > mean(x)) + offset(o)", {}, {"validation": 0.3}),
    "transforms": (TRANSFORMS, {}, {}),
}
"""Map from file stem to the formula, the arguments of `gam` and the arguments of `fit`."""


def make_rows(seed, row_count):
    data = simulate_smooth_data(seed, row_count).round(3)
    return data.assign(count=np.random.default_rng(seed).negative_binomial(3, 0.3 + data.t / 2))


def add_town_column(data):
    """Add accented levels, which version 1 sorted by code point."""
    return data.assign(town=np.resize(["Zug", "Évian", "Bern"], len(data)))


def collect_results(results, new_data):
    table = results.get_prediction(add_town_column(new_data)).summary_frame()
    series = {"params": results.params, "bse": results.bse, "lambdas": results.lambdas, **table}
    return {name: values.tolist() for name, values in series.items()} | {"aic": [results.aic]}


def describe_schema():
    from multipen.storage.schema import OBJECT_SCHEMAS, RESULT_KEYS, parse_keys

    objects = {schema.tag: sorted(parse_keys(schema.keys)) for schema in OBJECT_SCHEMAS}
    return {"results": sorted(RESULT_KEYS)} | objects


if __name__ == "__main__":
    directory = FILES_DIRECTORY / f"version_{archive.VERSION}"
    directory.mkdir()
    make_rows(1, 6).to_csv(directory / "new.csv", index=False)
    data, unit, expected = add_town_column(make_rows(0, 90)), np.diag([1.0, 2.0]), {}
    for name, (formula, model_options, fit_options) in MODELS.items():
        path = directory / f"{name}.multipen"
        mp.gam(formula, data, **model_options).fit(**fit_options).save(path, data=name != "smooths")
        expected[name] = collect_results(mp.load(path), pd.read_csv(directory / "new.csv"))
    (directory / "answers.json").write_text(json.dumps(expected))
    (directory / "schema.json").write_text(json.dumps(describe_schema()))
