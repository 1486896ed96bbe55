"""scikit-learn estimators. `models` defines the classes, and `formulas` builds their formulas."""

from multipen.estimators.models import GAMClassifier, GAMRegressor

__all__ = ["GAMClassifier", "GAMRegressor"]
