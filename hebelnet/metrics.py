"""Measures of a model's quality. `w` holds the weights of rows, or of cells; 0 leaves one out."""

from collections.abc import Iterable

import numpy as np

from hebelnet.core.errors import require_choice

HIGHER_IS_BETTER = ("auc", "average_precision", "f1", "r2")
LOWER_IS_BETTER = (
    "loss",
    "error",
    "top_k_error",
    "log_loss",
    "kl_error",
    "rmse",
    "mae",
    "deviance",
)


def mean(values: np.ndarray, w: np.ndarray) -> float | None:
    """None where nothing has weight, like every measure here that is undefined."""
    total = w.sum()
    return float((np.where(w > 0, values, 0) * w).sum() / total) if total else None


def average(scores: Iterable[float | None]) -> float | None:
    defined = [score for score in scores if score is not None]
    return sum(defined) / len(defined) if defined else None


def entropy_terms(p: np.ndarray) -> np.ndarray:
    """-p log p, which is 0 at p = 0."""
    return np.asarray(-p * np.log(np.where(p > 0, p, 1)))


def auc(scores: np.ndarray, positive: np.ndarray, w: np.ndarray) -> float | None:
    """The chance that a positive row outscores a negative one; a tie counts half."""
    _, rank = np.unique(scores, return_inverse=True)
    positives, negatives = np.bincount(rank, w * positive), np.bincount(rank, w * ~positive)
    pairs = positives.sum() * negatives.sum()
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / pairs) if pairs else None


def precision_recall(
    scores: np.ndarray, positive: np.ndarray, w: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The different scores, falling; and the precision and recall of the rows that reach each."""
    counted = w > 0
    values, rank = np.unique(-scores[counted], return_inverse=True)
    hits, said = (np.bincount(rank, weights[counted]).cumsum() for weights in (w * positive, w))
    return -values, hits / said, hits / (hits[-1:].sum() or 1)


def average_precision(scores: np.ndarray, positive: np.ndarray, w: np.ndarray) -> float | None:
    """The area under the precision-recall curve, in steps."""
    _, precision, recall = precision_recall(scores, positive, w)
    return float(np.diff(recall, prepend=0) @ precision) if w @ positive else None


def best_f1_threshold(p: np.ndarray, positive: np.ndarray, w: np.ndarray) -> float | None:
    """Halfway between the lowest probability that is best taken for positive, and the next.

    All are (rows, labels), and best is the highest mean of the labels' F1.
    """
    if not len(candidates := np.unique(p[positive & (w > 0)])[::-1]):
        return None
    candidates = candidates[:: 1 + len(candidates) * p.shape[1] // (1 << 24)]
    total = np.zeros(len(candidates))
    for values, precision, recall in map(precision_recall, p.T, positive.T, w.T):
        scores = np.append(0, precision * recall / np.maximum(precision + recall, 1e-300))
        total += scores[np.searchsorted(-values, -candidates, "right")]
    lowest = candidates[total.argmax()]
    return float(lowest + p[(p < lowest) & (w > 0)].max(initial=0)) / 2


def f1(predicted: np.ndarray, positive: np.ndarray, w: np.ndarray) -> float | None:
    """2 TP / (2 TP + FP + FN)."""
    both = w @ predicted + w @ positive
    return float(2 * (w @ (predicted & positive)) / both) if both else None


def confusion(predicted: np.ndarray, true: np.ndarray, w: np.ndarray, n: int) -> list[list[int]]:
    """Counts of rows: [i][j] is how often class i was taken for class j."""
    counts = np.bincount((true * n + predicted)[w > 0], minlength=n * n)
    return [row.tolist() for row in counts.reshape(n, n)]


def rmse(errors: np.ndarray, w: np.ndarray) -> float | None:
    square = mean(errors**2, w)
    return None if square is None else square**0.5


def r2(predicted: np.ndarray, true: np.ndarray, w: np.ndarray) -> float | None:
    """1 - (squared error) / (variance of the truth)."""
    counted = true[w > 0]
    if (counted == counted[:1]).all():  # rounding would leave a constant some variance
        return None
    variance = mean((true - (mean(true, w) or 0)) ** 2, w)
    return 1 - (mean((predicted - true) ** 2, w) or 0) / variance if variance else None


def metric_of(name: str) -> str:
    """The name of a score without its task's: "error" for "sex.error"."""
    return name.rpartition(".")[2]


def require_metric(key: str, name: object) -> None:
    require_choice(key, metric_of(str(name)), (*LOWER_IS_BETTER, *HIGHER_IS_BETTER))


def cost_sign(name: str) -> int:
    """Times this, a lower score of that name is a better one."""
    return -1 if metric_of(name) in HIGHER_IS_BETTER else 1
