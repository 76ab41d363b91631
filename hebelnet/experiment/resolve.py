"""Completing a config with the defaults that depend on the data, and making its model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hebelnet.config.dump import plain
from hebelnet.config.overrides import with_defaults
from hebelnet.config.raw import RawConfig
from hebelnet.config.schema import Config
from hebelnet.core.errors import require
from hebelnet.core.registry import clone
from hebelnet.experiment.data import Splits, text_names
from hebelnet.experiment.presets.choice import one_net_setting
from hebelnet.experiment.presets.variants import VARIANTS
from hebelnet.experiment.recipe import Recipe, Variant, head
from hebelnet.experiment.warm_start import warm_started, with_checkpoints_layers
from hebelnet.layers import Layer, MultitaskTopLayer
from hebelnet.layers.heads.classifying import ClassifyingHead, Threshold
from hebelnet.model.ensemble import Ensemble
from hebelnet.model.neural_net import NeuralNet


def resolve(raw: RawConfig, splits: Splits | None = None) -> Config:
    """The validated config. If it has no `model:`, the recipe supplies what it leaves out."""
    data = splits.config if splits else None
    if raw.has_model:
        return raw.validate(data=data)
    given = raw.tree.get("training")
    defaults = recipe_defaults(
        splits, given.get("epochs") if isinstance(given, dict) else None, raw.loss
    )
    if raw.tree.get("init") is not None:
        defaults = with_checkpoints_layers(defaults, raw, splits)
    # Before the data is read, `auto` is checked as the bag that a cluster would be for.
    is_bag = raw.preset == "auto" and raw.tree.get("cluster") and not one_net_setting(raw)
    if variants := VARIANTS.get("balanced" if is_bag else str(raw.preset)):
        defaults["portfolio"] = _portfolio(raw, _recipe(splits, raw.loss), variants)
    if begun := raw.begun_with:
        defaults |= begun | {"training": defaults["training"] | begun["training"]}
    return raw.validate(defaults, data)


def _portfolio(raw: RawConfig, recipe: Recipe, variants: Sequence[Variant]) -> dict[str, Any]:
    """The first variant is the recipe itself. The config's `optimizer` keys hold for all."""
    given = {"optimizer": raw.tree["optimizer"]} if raw.tree.get("optimizer") else {}
    candidates = [
        with_defaults(
            given,
            {
                "trunk": plain(each.trunk()),
                "optimizer": plain(each.optimizer()),
                "epoch_multiplier": each.variant.length,
            },
        )
        for each in (replace(recipe, variant=variant) for variant in variants[1:])
    ]
    return {"candidates": [{}, *candidates]}


def _recipe(splits: Splits | None, loss: str | None) -> Recipe:
    if not splits:
        return Recipe("classification", 1, 1, 1)
    return Recipe.of(splits.task, splits.train, loss, text_names(splits.preprocessing.columns))


def make_model(config: Config, splits: Splits) -> NeuralNet:
    """The model or ensemble that a config describes, yet to be trained."""
    layers = clone(config.model.layers, {})
    if config.threshold is not None:
        _set_threshold(layers[-1], config.threshold)
    if config.init:
        return warm_started(config, layers, splits.train)
    preprocessing = (
        config.data.preprocessing(config.monotone) if config.monotone else splits.preprocessing
    )
    model = NeuralNet(layers, config.seed, preprocessing=preprocessing)
    return Ensemble(model, config.ensemble.members) if config.ensemble else model


def _set_threshold(output: Layer, threshold: Threshold) -> None:
    """On each head for classes that has none of its own."""
    heads = [layer for _, layer in output.walk() if isinstance(layer, ClassifyingHead)]
    heads = [h for h in heads if h.threshold is None and "threshold" in h.arguments()]
    expected = "left out unless the output layer has classes, and no threshold of its own"
    require(heads, "threshold", threshold, expected)
    for layer in heads:
        layer.threshold = threshold
        layer.replace_argument("threshold", threshold)


def recipe_defaults(
    splits: Splits | None, epochs: object = None, loss: str | None = None
) -> dict[str, Any]:
    """The recipe as the sections `model`, `optimizer` and `training` of a config.

    Without `splits`, it is a placeholder, so that a config can be checked before data is read.
    `epochs` and `loss` are what the config says, if anything.
    """
    recipe = _recipe(splits, loss)
    output: Layer
    if splits and splits.task == "multitask":
        output = MultitaskTopLayer([head(task) for task in splits.tasks.values()])
    elif recipe.log_link and recipe.task == "regression":
        output = head(recipe.task, loss=str(loss))
    else:
        output = head(recipe.task)
    average = recipe.average(epochs if isinstance(epochs, int) else recipe.epochs)
    return {
        "model": {"layers": plain([*recipe.trunk(), output])},
        "optimizer": plain(recipe.optimizer()),
        "training": {"epochs": recipe.epochs, "average": average},
    }
