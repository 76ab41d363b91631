"""The network and its training for a config that has no `model:`."""

from typing import Any

from hebelnet.config.data import Splits

OUTPUTS = {"classification": "softmax", "multilabel": "logistic", "regression": "regression"}


def recipe(splits: Splits | None) -> dict[str, Any]:
    """The sections `model`, `optimizer` and `training`; a config's own keys override them.

    Without `splits`, a stand-in against which those keys are checked before any data is read.
    """
    hidden = {"type": "hidden", "units": 256, "activation": "relu", "dropout": 0.1}
    output = {"type": OUTPUTS[splits.task if splits else "classification"]}
    return {
        "model": {"layers": [hidden, hidden, hidden, output]},
        "optimizer": {
            "type": "adamw",
            "learning_rate": {"type": "cosine", "peak": 0.002, "warmup": 0.05},
            "weight_decay": 0.01,
        },
        "training": {"epochs": 30},
    }
