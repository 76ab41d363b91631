"""The network and its training for a config that has no `model:`."""

from typing import Any

from hebelnet.config.data_keys import Splits

OUTPUTS = {"classification": "softmax", "multilabel": "logistic", "regression": "regression"}
STEPS = 20_000  # about as many as a run takes, within the bounds on its epochs
FEWEST_EPOCHS, MOST_EPOCHS = 5, 100


def batch_size(rows: int) -> int:
    """A power of two: smaller for a small table, which would otherwise get few steps."""
    return 64 if rows < 1_500 else 128 if rows < 4_000 else 256


def recipe(splits: Splits | None) -> dict[str, Any]:
    """The sections `model`, `optimizer` and `training`; a config's own keys override them.

    Without `splits`, a stand-in against which those keys are checked before any data is read.
    """
    hidden = {"type": "hidden", "units": 256, "activation": "relu", "dropout": 0.1}
    epochs = STEPS * splits.train.batch_size // len(splits.train) if splits else 0
    return {
        "model": {"layers": [hidden, hidden, hidden, _output(splits)]},
        "optimizer": {
            "type": "adamw",
            "learning_rate": {"type": "cosine", "peak": 0.002, "warmup": 0.05},
            "weight_decay": 0.01,
        },
        "training": {"epochs": min(max(epochs, FEWEST_EPOCHS), MOST_EPOCHS)},
    }


def _output(splits: Splits | None) -> dict[str, Any]:
    if splits is None or splits.task != "multitask":
        return {"type": OUTPUTS[splits.task if splits else "classification"]}
    return {"type": "multitask", "heads": [{"type": OUTPUTS[t]} for t in splits.tasks.values()]}
