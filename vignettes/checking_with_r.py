"""Cross-check fits against mgcv, nlm and glmnet. It needs R, set up as in docs/r.md."""

import subprocess

import pandas as pd
from matplotlib import pyplot as plt

import multipen as mp
import r_compat

schools = mp.datasets.schools()
model = mp.gam("above_median ~ s(low_income) + s(college_prep) + spending", schools)

# mgcv builds its own bases, fits at our lambdas, and then tunes its own.
results = model.fit("reml")
reports = {"mgcv": r_compat.check_mgcv(results)}
print(reports["mgcv"])
print("For gam(sp=):", r_compat.lambdas_to_sp(results).round(4).to_dict())

# nlm minimises the same held-out loss, as in the paper. glmnet refits a lasso.
reports["nlm"] = r_compat.check_nlm(model.fit("holdout"))
lasso = mp.gam("above_median ~ lasso(.)", schools.drop(columns="tested")).fit(folds=5)
reports["glmnet"] = r_compat.check_glmnet(lasso)

# Without rpy2, or with R on another machine, export the check as an R script.
r_compat.write_script(results, "check")
subprocess.run(["Rscript", "check/check_mgcv.R"], check=True)
reports["script"] = r_compat.compare_output(results, "check/check_mgcv_output.csv")
print({name: report.ok for name, report in reports.items()})

results.report("checked.html", checks=reports["mgcv"])

table = pd.concat({name: reports[name].table for name in ("mgcv", "nlm", "glmnet")}).dropna(
    subset=["difference", "tolerance"]
)
labels = table.index.get_level_values(0) + ": " + table.quantity
figure, axes = plt.subplots(figsize=(8, 0.2 * len(table) + 1), layout="constrained")
axes.plot(table.difference.abs().clip(lower=1e-16), labels, "o", label="gap to R")
axes.plot(table.tolerance, labels, "k|", label="tolerance")
axes.set(xscale="log", ymargin=0.02, xlabel="The difference, as each report measures it")
axes.invert_yaxis()
figure.legend(loc="outside upper right", ncols=2)
figure.savefig("checking_with_r.png", dpi=100)
