"""Counts and binary outcomes: visits to a doctor in the RAND Health Insurance Experiment.

The data are statsmodels' `randhie`, from Cameron and Trivedi, *Microeconometrics* (2005).
"""

import pandas as pd
from matplotlib import pyplot as plt
from statsmodels.datasets import randhie

import multipen as mp

column_names = {"mdvis": "visits", "disea": "diseases", "idp": "deductible", "physlm": "limited"}
people = randhie.load_pandas().data.rename(columns=column_names)
terms = "s(diseases, k=6) + deductible + limited"

# The visits vary far more than a Poisson count would, which AIC and the residuals both show.
fits = {name: mp.gam(f"visits ~ {terms}", people, name).fit() for name in ("poisson", "nb")}
for fit in fits.values():
    dispersion = (fit.resid_pearson**2).sum() / fit.df_resid
    print(f"{fit.family}: AIC {fit.aic:.0f}, Pearson's dispersion {dispersion:.2f}")
results = fits["nb"]
print(results.summary())

# A binary response can be 0 and 1, Boolean, or a factor with two levels.
binary_results = mp.gam(f"I(visits > 0) ~ {terms}", people, "binomial").fit()
print(binary_results.parametric_table().round(3))

# Predictions and their intervals are on the scale of the response.
new_data = pd.DataFrame({"diseases": range(41), "deductible": 0, "limited": 0})
figure, panels = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
for axes, fit, label in zip(
    panels, (results, binary_results), ("Visits a year", "Chance of any visit"), strict=True
):
    frame = fit.get_prediction(new_data).summary_frame()
    axes.fill_between(new_data.diseases, frame.mean_ci_lower, frame.mean_ci_upper, alpha=0.25)
    axes.plot(new_data.diseases, frame["mean"])
    axes.set(xlabel="Index of chronic diseases", ylabel=label, title=fit.family.name)
figure.savefig("counts_and_binary.png", dpi=110)
