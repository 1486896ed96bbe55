"""Example data sets (`mp.datasets`), loaded from the copies that statsmodels ships."""

import pandas as pd


def schools() -> pd.DataFrame:
    """Return the 1998 maths results of 303 California school districts.

    These are statsmodels' `star98` data, from Jeff Gill, *Generalized Linear Models: A Unified
    Approach*; `statsmodels.datasets.star98.COPYRIGHT` gives their terms. `above_median` is the
    percentage of ninth graders who scored above the national median, out of `tested`. `salary`
    and `spending` (per pupil) are in thousands of dollars, and `experience` is in years.
    `class_size` is pupils per teacher. The other columns are percentages.
    """
    from statsmodels.datasets import star98  # slow to import

    raw = star98.load_pandas().data
    names = {
        "LOWINC": "low_income",
        "PERASIAN": "asian",
        "PERBLACK": "black",
        "PERHISP": "hispanic",
        "PERMINTE": "minority_teachers",
        "AVYRSEXP": "experience",
        "AVSALK": "salary",
        "PERSPENK": "spending",
        "PTRATIO": "class_size",
        "PCTAF": "college_prep",
        "PCTCHRT": "charter",
        "PCTYRRND": "year_round",
    }
    tested = raw["NABOVE"] + raw["NBELOW"]
    response = pd.DataFrame({"above_median": 100 * raw["NABOVE"] / tested, "tested": tested})
    return response.join(raw[list(names)].rename(columns=names))
