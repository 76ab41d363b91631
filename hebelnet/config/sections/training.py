"""The `training:` section: the arguments of `train`, but for those that the command supplies."""

import dataclasses
from pathlib import Path
from typing import Any

from hebelnet.backends.devices import require_device
from hebelnet.config.errors import errors_at
from hebelnet.config.signatures import optional_keys, parameters_of
from hebelnet.config.validation import validate
from hebelnet.core.errors import require
from hebelnet.training import train
from hebelnet.training.settings import TrainSettings, check_settings

SUPPLIED = [
    *("model", "data", "optimizer", "validation"),
    *("callbacks", "out", "resume", "time_limit", "comm"),
]
TRAINING_KEYS = {name: key for name, key in parameters_of(train).items() if name not in SUPPLIED}
TRAINING_HINT = optional_keys({name: key.hint for name, key in TRAINING_KEYS.items()})
TRAINING_DEFAULTS = {name: key.default for name, key in TRAINING_KEYS.items()}


def training_options(
    given: dict[Any, Any], folder: Path, *, validated: bool, keeps_folds: bool
) -> dict[str, Any]:
    """The section as keyword arguments of `train`, checked and with the defaults filled in."""
    validated_keys: dict[str, Any] = validate(given, TRAINING_HINT, ("training",), folder)
    options = TRAINING_DEFAULTS | validated_keys
    settings: dict[str, Any] = {
        f.name: options.get(f.name) for f in dataclasses.fields(TrainSettings)
    }
    settings["callbacks"] = ()
    with errors_at(("training",)):
        check_settings(TrainSettings(**settings), validated)
        require_device(options["device"])
        for key in ("save_every", "tensorboard") if keeps_folds else ():
            require(not options[key], key, options[key], "left out when the folds are the model")
    return options
