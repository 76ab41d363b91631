"""Translating between the user's class labels and the codes 0, 1, 2, ..."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from hebelnet.backends import Array
from hebelnet.core.errors import InputError, listing, require, require_list, require_range

Label = str | int | float | bool
ClassWeights = Mapping[Label, float] | Literal["balanced"] | None
NUMERAL = re.compile(r"[-+]?(?=\.?\d)\d{0,99}(\.\d{0,99})?([eE][-+]?\d{1,3})?", re.ASCII)


def distinct(values: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The different values, with None for a missing one, and each cell's place among them."""
    if values.dtype.kind in "biufU":
        unique, places = np.unique(values, return_inverse=True)
        found = unique.tolist()
    else:
        cells = values.ravel().tolist()
        if set(map(type, cells)) != {str}:
            cells = list(map(_plain, cells))
        found = list(dict.fromkeys(cells))
        place_of = {label: i for i, label in enumerate(found)}
        places = np.fromiter(map(place_of.get, cells), np.intp, len(cells))
    return [_plain(label) for label in found], places.reshape(values.shape)


def is_missing(value: object) -> bool:
    """None, NaN, or one of pandas' missing values."""
    if isinstance(value, Label):
        return isinstance(value, float) and math.isnan(value)
    return value is None or str(value) in ("<NA>", "NaT")


def _plain(label: Any) -> Label | None:
    if type(label) is str:  # by far the commonest, and this runs for every cell
        return label
    label = label.item() if isinstance(label, np.generic) else label
    if is_missing(label):
        return None
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return label if isinstance(label, Label) else str(label)


class Labels:
    """The part of a classifying layer that knows its classes, their counts and their weights."""

    def __init__(self, classes: Sequence[Label] | None, class_weights: ClassWeights) -> None:
        self.classes: list[Label] = []
        if classes is not None:
            expected = "a list of two or more different labels"
            require_list("classes", classes, expected)
            self.classes = [label for label in map(_plain, classes) if label is not None]
            require(len(set(self.classes)) == len(classes) > 1, "classes", classes, expected)
        self.classes_given = classes is not None
        self.counts: list[float] = [0.0] * len(self.classes)
        self.class_weights = class_weights
        if isinstance(class_weights, Mapping):
            self.class_weights = dict(class_weights)
            for weight in class_weights.values():
                require_range("class_weights", weight)
        else:
            ok = class_weights is None or str(class_weights) == "balanced"
            require(ok, "class_weights", class_weights, "'balanced' or a weight for each label")

    def count_labels(self, labels: np.ndarray) -> None:
        found, places = distinct(labels)
        counts = dict(zip(self.classes, self.counts, strict=True))
        for label, count in zip(found, np.bincount(places.ravel()).tolist(), strict=True):
            if label is None:
                continue
            if self.classes_given:
                label = self.classes[self._places([label])[0]]
            elif isinstance(label, float) and not label.is_integer():
                raise InputError(
                    f"the target {label} does not look like a class; for numbers use a regression "
                    "layer, or else list the layer's classes"
                )
            counts[label] = counts.get(label, 0) + count
        if not self.classes_given:
            self.classes = sorted(counts, key=lambda label: (isinstance(label, str), label))
        self.counts = [counts[label] for label in self.classes]

    def count_probabilities(self, p: np.ndarray) -> None:
        """Count one-hot or soft targets (rows, classes), whose classes are the column numbers."""
        if not self.classes_given:
            counts = dict(zip(self.classes, self.counts, strict=True))
            if odd := counts.keys() - range(p.shape[1]):
                raise InputError(f"the targets mix probabilities with the label {listing(odd)}")
            self.classes = list(range(p.shape[1]))
            self.counts = [counts.get(label, 0.0) for label in self.classes]
        if p.shape[1] != len(self.classes):
            raise InputError(f"{p.shape[1]} target columns for {len(self.classes)} classes")
        self.counts = (np.nansum(p, axis=0) + self.counts).tolist()

    def require_classes(self) -> None:
        if len(self.classes) < 2:
            found = f"only the label {listing(self.classes)}" if self.classes else "no label"
            raise InputError(
                f"classification needs two classes, but training rows have {found}; if more are "
                "to come, give the output layer its classes"
            )

    def codes(self, labels: np.ndarray) -> np.ndarray:
        """Each label's place among the classes, as a float that is NaN for a missing label."""
        n = len(self.classes)
        are_places = labels.dtype.kind in "iu" and labels.size and self.classes == [*range(n)]
        if are_places and 0 <= labels.min() <= labels.max() < n:
            return labels.astype(float)
        found, places = distinct(labels)
        known = iter(self._places(label for label in found if label is not None))
        codes = np.array([np.nan if label is None else next(known) for label in found], float)
        return codes.take(places)

    def labels_of(self, codes: Array) -> Array:
        mixed = len({isinstance(label, str) for label in self.classes}) > 1
        classes = np.array(self.classes, object if mixed else None)
        if isinstance(codes, np.ndarray):
            return classes[codes]
        if classes.dtype.kind in "OU":  # text cannot stay on a GPU
            return classes[codes.get()]
        return np.asarray(classes, like=codes)[codes]

    def weight_of_each_class(self) -> np.ndarray:
        weights = np.ones(len(self.classes))
        if isinstance(self.class_weights, Mapping):
            places = self._places(self.class_weights, "class_weights names the")
            weights[places] = list(self.class_weights.values())
        elif self.class_weights == "balanced":
            weights = sum(self.counts) / (len(weights) * np.maximum(self.counts, 1))
        return weights

    def _places(self, labels: Iterable[Label], subject: str = "found the") -> list[int]:
        index = {label: i for i, label in enumerate(self.classes)}
        places = {label: index.get(label) for label in labels}
        for spelling in _as_text, _as_number:
            places |= self._respelt([label for label, i in places.items() if i is None], spelling)
        if unknown := [label for label, place in places.items() if place is None]:
            raise InputError(
                f"{subject} label {listing(unknown)}, which training never saw (the classes are "
                f"{listing(self.classes, 10)}); mend it, or train with it among the output "
                "layer's classes"
            )
        return [place for place in places.values() if place is not None]

    def _respelt(self, labels: list[Label], spelling: Callable[[Label], Label]) -> dict[Label, int]:
        """The places of labels that just one class is spelt like: files and frames change types."""
        alike: dict[Label, list[int]] = {}
        for i, known in enumerate(self.classes if labels else ()):
            alike.setdefault(spelling(known), []).append(i)
        found = {label: alike.get(spelling(label), []) for label in labels}
        return {
            label: places[0]
            for label, places in found.items()
            if len(places) == 1 and _may_match(label, self.classes[places[0]])
        }


def _as_text(label: Label) -> str:
    if isinstance(label, str):
        return label.lower() if label in ("True", "False", "TRUE", "FALSE") else label
    return str(label).lower().removesuffix(".0")


def _as_number(label: Label) -> Label:
    """True is 1, and a fraction is as float32 has it. Text that is no number stays."""
    if isinstance(label, str):
        text = {"true": "1", "false": "0"}.get(_as_text(label), label)
        if not NUMERAL.fullmatch(text):
            return label
        label = int(text) if text.lstrip("+-").isdigit() else float(text)
    return float(np.float32(label)) if isinstance(label, float) and label % 1 > 0 else label


def _may_match(a: Label, b: Label) -> bool:
    """Two numerals, such as "01" and "1", are two labels even if they are one number."""
    return not all(isinstance(label, str) and NUMERAL.fullmatch(label) for label in (a, b))
