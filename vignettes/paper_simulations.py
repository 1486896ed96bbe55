"""Reproduce Feng and Simon's two simulations, and the slope of tuning cost in the lambda count."""

from matplotlib import pyplot as plt

import multipen as mp

first = mp.simulate.run_study(mp.simulate.simulation_1)
second = mp.simulate.run_study(mp.simulate.simulation_2)

for name, study in (("Simulation 1", first), ("Simulation 2", second)):
    means = study.groupby("free_lambdas")[["oracle_risk", "tuning_cost", "selected_risk"]].mean()
    print(f"{name}, means of 40 replicates\n{means.round(4)}\n")

print("Slope of log tuning cost on log k (standard error)")
for min_lambda_count, published_slope in ((2, "1.00 (0.15)"), (1, "1.45 (0.14)")):
    slope, std_error = mp.simulate.cost_slope(first, min_lambda_count)
    print(
        f"k >= {min_lambda_count}: {slope:.2f} ({std_error:.2f}); the paper has {published_slope}"
    )

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
for axes, study, columns in (
    (left, first, ["tuning_cost"]),
    (right, second, ["selected_risk", "oracle_risk"]),
):
    for column in columns:
        values = study.groupby("free_lambdas")[column]
        mean, label = values.mean(), column.replace("_", " ")
        axes.errorbar(mean.index, mean, values.sem(), marker="o", capsize=3, label=label)
    axes.set(xticks=mean.index, xlabel="Free lambdas", ylabel="Mean, ± 1 standard error")
    axes.legend()
left.set(title="Simulation 1: the terms are alike", ylim=0)
right.set(title="Simulation 2: the terms differ")
figure.savefig("paper_simulations.png", dpi=110)
