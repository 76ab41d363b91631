"""What programs may rely on. `python -m tests.released.test_surface` prints it."""

import importlib
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import hebelnet as hn
from hebelnet.backends import Ops
from hebelnet.config.reference import json_schema
from hebelnet.data import DataProvider, Preprocessing, Provider, load_dataset
from hebelnet.layers import Layer, OutputLayer
from hebelnet.losses import Loss
from hebelnet.optimizers import SGD, Optimizer, Schedule
from tests.toys import blobs, classifier

MODULES = [
    *("data", "export", "layers", "linalg", "losses", "optimizers", "report", "selection"),
    "sklearn",
]
BASES = Layer, Loss, Optimizer, OutputLayer, Provider, Schedule
HANDED_OUT = "Context", "CrossValidation", "Epoch", "History", "Search", "Trial"
MODEL_INTERNALS = [
    *("depth_of", "draw_weights", "encoded", "head", "network", "outline", "require_built"),
    *("live_predictor", "scored", "restore", "state", "undone_on_error", "walk"),
    *("has_trained_body", "like", "bounds", "explainer", "intervals", "perturbed"),
    "weights_in_use",
]
INTERNAL = {
    "Context": ["is_sample", "key"],
    "CrossValidation": ["out_of_fold"],
    "Ensemble": [
        "activations",
        "input_gradients",
        "prefix",
        "ready_for_training",
        *MODEL_INTERNALS,
    ],  # two only refuse
    "Epoch": ["validated"],
    "Layer": [
        *(
            "buffers",
            "first_step_mixer",
            "needs_sequences",
            "note_input_layout",
            "per_model",
            "takes_sparse",
        ),
        *("registry_family", "stack_signature", "step_mixing_remedy", "type_name", "walk"),
        *("hidden_matrices", "widest_row"),
    ],
    "Loss": [
        *("check_targets", "estimated_quantile", "formula_constants", "log_link", "type_name"),
        *("outputs_per_target", "predicted_variance", "raw_variance", "registry_family"),
        *("estimated_quantiles", "value_and_slopes", "variance_power"),
    ],
    "NeuralNet": MODEL_INTERNALS,
    "Optimizer": ["form", "matrix_rule", "nominal_batch", "registry_family", "type_name"],
    "OutputLayer": [
        *("encode", "example_targets", "fitted", "lazy", "loss", "make_device_encoder", "n_out"),
        *("observe", "target_shape", "type_name"),
    ],
    "Provider": ["in_memory"],
    "Schedule": ["extremes", "registry_family", "type_name"],
    "Trial": ["point"],
}
INTERNAL_ARGUMENTS = "self", "cls", "low_precision", "narrow", "operand"
EXPLAINING = "drift", "explain", "importances", "partial_dependence", "predict_interval"
OPS = "dot", "evaluate", "map", "sum_rows", "zeros"
COMMANDS = "train", "eval", "predict", "export"


def arguments(function):
    own = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in own if p.name not in INTERNAL_ARGUMENTS]
    return str(inspect.Signature(bare))


def class_lines(name, cls):
    made_by_users = inspect.isfunction(cls.__init__) and cls.__name__ not in HANDED_OUT
    yield name + (arguments(cls.__init__) if made_by_users else "")
    if cls is Preprocessing or (issubclass(cls, BASES) and cls not in BASES):
        return  # All that these promise beyond their constructor is their base's interface.
    inherited = ["fit", "get_params", "set_params", "score"] * hasattr(cls, "fit")
    inherited += [key for key in EXPLAINING if hasattr(cls, key)]
    for key in sorted({*vars(cls), *getattr(cls, "__dataclass_fields__", ()), *inherited}):
        hidden = re.fullmatch(r"_.*|set_\w+_request", key)  # scikit-learn adds the latter
        if not hidden and key not in INTERNAL.get(cls.__name__, ()):
            member = getattr(cls, key, None)
            yield f"{name}.{key}" + (
                arguments(member) if inspect.isfunction(member) or inspect.ismethod(member) else ""
            )


def python_lines():
    seen = set()
    for module in hn, *(importlib.import_module(f"hebelnet.{m}") for m in (*MODULES, "training")):
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            if inspect.isclass(value) and value not in seen:
                seen.add(value)
                yield from class_lines(name, value)
            else:
                yield name + (arguments(value) if inspect.isfunction(value) else "")
    yield from (f"ctx.ops.{key}{arguments(getattr(Ops, key))}" for key in OPS)


def attribute_lines():
    """Those that only an object has, and not its class."""
    from hebelnet.sklearn import MLPClassifier, MLPRegressor

    x, y = blobs(40)
    options = {"folds": 2, "validation": 0, "device": "cpu", "progress": False}
    result = hn.cross_validate(classifier(), DataProvider(x, y), SGD(), 1, **options)
    small = {"hidden_layer_sizes": (2,), "max_iter": 1, "device": "cpu"}
    fitted = "loss_ loss_curve_ model_ n_features_in_ n_iter_ preset_"
    for name, made, keys in [
        ("hebelnet", hn, "__version__"),
        ("hebelnet.NeuralNet", result.models[0], "layers metadata seed steps_trained target_names"),
        (
            "hebelnet.NeuralNet.predictor()",
            result.models[0].predictor("cpu"),
            "predict predict_proba",
        ),
        (
            "hebelnet.NeuralNet.explain()",
            result.models[0].explain(x),
            "base columns outputs values",
        ),
        ("hebelnet.data.load_dataset()", load_dataset("mnist-sample"), "name parts"),
        ("hebelnet.Ensemble", result.ensemble, "members metadata"),
        ("hebelnet.layers.Layer", result.models[0].layers[0], "frozen"),
        ("hebelnet.layers.SoftmaxLayer", result.models[0].layers[-1], "classes"),
        ("hebelnet.selection.CrossValidation", result, "folds histories mean models scores std"),
        ("hebelnet.sklearn.MLPClassifier", MLPClassifier(**small).fit(x, y), f"classes_ {fitted}"),
        ("hebelnet.sklearn.MLPRegressor", MLPRegressor(**small).fit(x, y), fitted),
    ]:
        yield from (f"{name}.{key}" for key in keys.split() if hasattr(made, key))


def config_lines():
    schema = json_schema()
    for section, own in {"": schema, **schema["definitions"]}.items():
        for key, about in own.get("properties", {}).items():
            default = f" = {json.dumps(about['default'])}" if "default" in about else ""
            yield "config " + f"{section}.{key}".lstrip(".") + default


def command_lines():
    yield f"python -m {importlib.import_module('hebelnet.cli.schema').__name__}"
    for command in COMMANDS:
        line = [sys.executable, "-m", f"hebelnet.cli.{command}", "--help"]
        options = subprocess.check_output(line, text=True).partition("Options:")[2]
        for flags in re.findall(r"^  (-[\w-]+(?:, -[\w-]+)?)", options, re.MULTILINE):
            yield f"hebelnet-{command} {flags}"


def surface():
    return [*python_lines(), *attribute_lines(), *config_lines(), *command_lines()]


def test_the_public_names_are_those_listed():
    pytest.importorskip("sklearn")
    pytest.importorskip("onnx")
    # In a new process, since the layers that other tests define would add config keys.
    line, here = [sys.executable, "-m", "tests.released.test_surface"], Path(__file__).parent
    found = set(subprocess.check_output(line, cwd=here.parents[1], text=True).splitlines())
    listed = set((here / "surface.txt").read_text().splitlines())
    assert not listed - found, "programs rely on these; a line may only gain arguments"
    assert not found - listed, "list these in surface.txt, if they are meant to stay for good"


if __name__ == "__main__":
    print(*surface(), sep="\n")
