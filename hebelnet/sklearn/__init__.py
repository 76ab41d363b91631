"""Estimators for scikit-learn. See docs/sklearn.md."""

try:
    from hebelnet.sklearn.classifier import MLPClassifier
    from hebelnet.sklearn.regressor import MLPRegressor
except ModuleNotFoundError as error:
    if error.name != "sklearn":
        raise
    raise ImportError("hebelnet.sklearn needs scikit-learn: install hebelnet[sklearn]") from error

__all__ = ["MLPClassifier", "MLPRegressor"]
