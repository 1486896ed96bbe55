"""Cross-check a multipen fit against R's mgcv, nlm and glmnet.

Each check is a fixed R script that reads two CSV files and writes one. The `check_*` functions run
the script locally. `write_script` and `compare_output` support running it on another machine.
"""

from r_compat.checks import check_glmnet, check_mgcv, check_nlm, compare_output, write_script
from r_compat.conversions import from_glmnet, lambdas_to_sp, sp_to_lambdas, to_glmnet
from r_compat.report import Report
from r_compat.runner import RError

__all__ = [
    "RError",
    "Report",
    "check_glmnet",
    "check_mgcv",
    "check_nlm",
    "compare_output",
    "from_glmnet",
    "lambdas_to_sp",
    "sp_to_lambdas",
    "to_glmnet",
    "write_script",
]
