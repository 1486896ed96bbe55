"""A first GAM: maths results in California's school districts."""

import multipen as mp

schools = mp.datasets.schools()
formula = """above_median ~ s(low_income) + s(asian) + s(college_prep)
    + ridge(black + hispanic + minority_teachers, name="ethnicity")"""
results = mp.gam(formula, schools).fit(criterion="cv", folds=10)
print(results.summary())
figure = results.plot(["s(low_income)", "s(asian)", "s(college_prep)"], residuals=True)
figure.savefig("first_gam.png")
