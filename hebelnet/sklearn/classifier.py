"""The estimator for classes."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, is_multilabel

from hebelnet.config.sections.portfolio import Preset
from hebelnet.core.errors import InputError, listing, require, require_choice
from hebelnet.data.preprocessing.bypass import Direction
from hebelnet.data.row_forms import keeping_gaps
from hebelnet.data.tasks import Task
from hebelnet.layers.heads.classifying import ClassifyingHead, Threshold
from hebelnet.layers.heads.labels import ClassWeights, is_missing
from hebelnet.sklearn.base import BaseMLP
from hebelnet.sklearn.remedies import in_estimator_terms


class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """A feed-forward classifier: by default the tuned recipe for tables.

    y holds labels, or is a 0-or-1 matrix with a column for each label. The arguments are
    scikit-learn's; with `hidden_layer_sizes` or `activation`, the network is just those layers.
    After `fit`, `model_` is the `NeuralNet`.
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int | None = None,
        activation: str | None = None,
        *,
        alpha: float = 0.0,
        batch_size: int | Literal["auto"] = "auto",
        learning_rate_init: float | None = None,
        max_iter: int | None = None,
        early_stopping: bool | Literal["auto"] = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
        device: str = "auto",
        preset: Preset = "auto",
        time_limit: float | None = None,
        time: str | int | None = None,
        monotone: Mapping[Any, Direction] | None = None,
        loss: Literal["log_loss"] = "log_loss",
        class_weight: ClassWeights = None,
        threshold: Threshold = None,
    ) -> None:
        super().__init__(
            hidden_layer_sizes=hidden_layer_sizes,
            activation=activation,
            alpha=alpha,
            batch_size=batch_size,
            learning_rate_init=learning_rate_init,
            max_iter=max_iter,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            n_iter_no_change=n_iter_no_change,
            random_state=random_state,
            verbose=verbose,
            device=device,
            preset=preset,
            time_limit=time_limit,
            time=time,
            monotone=monotone,
        )
        self.loss, self.class_weight, self.threshold = loss, class_weight, threshold

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """One epoch on these rows. The first call needs all `classes`, and fixes the scaling."""
        if classes is None and not self.__sklearn_is_fitted__() and not is_multilabel(y):
            raise InputError("classes must be passed on the first call to partial_fit")
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Any) -> np.ndarray:
        p, cutoff = self.predict_proba(X), cast(ClassifyingHead, self.model_.head).cutoff
        if self._several:
            return (p > (cutoff or 0.5)).astype(self._dtype)
        return np.asarray(
            self.classes_[p.argmax(axis=1) if cutoff is None else (p[:, 1] > cutoff) * 1]
        )

    @in_estimator_terms
    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of `classes_`."""
        x = self._inputs(X)
        return np.asarray(self.model_.predict_proba(x))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    def _targets(self, y: Any, reset: bool, classes: Any = None) -> np.ndarray:
        y = keeping_gaps(y)
        y = check_array(y, accept_sparse="csr", ensure_2d=False, dtype=None, input_name="y")
        y = y.toarray() if hasattr(y, "toarray") else y
        if y.dtype == object and any(map(is_missing, y.flat)):
            raise InputError("y has missing values; leave those rows out")
        check_classification_targets(y)
        if reset:
            self._several, self._dtype = is_multilabel(y), y.dtype
        if self._several:
            if not is_multilabel(y) or not np.isin(y, [0, 1]).all():
                raise InputError("for several labels, y must have a column of 0 and 1 for each")
            self.classes_: np.ndarray = np.arange(y.shape[1]) if reset else self.classes_
            return np.asarray(y, int)
        y = column_or_1d(y, warn=True)
        if reset:
            self.classes_ = np.unique(y if classes is None else classes)
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise InputError(f"classes must stay {listing(self.classes_.tolist(), 10)}")
        if len(self.classes_) < 2:
            raise InputError(f"y has only one class, {listing(self.classes_.tolist())}")
        if unknown := set(y.tolist()) - set(self.classes_.tolist()):
            raise InputError(f"y has the label {listing(unknown)}, which is not among the classes")
        return np.asarray(y)

    def _task(self) -> tuple[Task, dict[str, Any]]:
        require_choice("loss", self.loss, ["log_loss"])
        weights = self.class_weight
        ok = isinstance(weights, Mapping | None) or str(weights) == "balanced"
        require(ok, "class_weight", weights, "'balanced', or a dict with a weight for each label")
        require(
            not (weights and self._several), "class_weight", weights, "left out for several labels"
        )
        options = {"class_weights": weights, "threshold": self.threshold}
        if self._several:
            return "multilabel", options | {"classes": [0, 1]}
        return "classification", options | {"classes": self.classes_.tolist()}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
