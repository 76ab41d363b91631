"""The model: layers, preprocessing and weights, held on the host."""

import copy
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from hebelnet.backends import Array, make_ops
from hebelnet.backends.lazy import Shape
from hebelnet.core.errors import (
    InputError,
    SettingError,
    listing,
    require,
    require_count,
    require_flag,
)
from hebelnet.core.files import PathLike
from hebelnet.core.registry import describe
from hebelnet.data import Preprocessing, Provider
from hebelnet.data.memory import provider_of
from hebelnet.data.provider import each_block
from hebelnet.data.subset import weighted_rows
from hebelnet.layers.base import InputLayout, Layer, Sample
from hebelnet.layers.chain import Chain, run_on_host
from hebelnet.layers.front import connect, reads_sequences
from hebelnet.layers.heads.output import OutputLayer
from hebelnet.layers.link_terms import BypassChain, LinkTerms
from hebelnet.layers.parameter import Parameter
from hebelnet.layers.sample import LazySample
from hebelnet.layers.state import attributes, claim, restore
from hebelnet.model import checkpoint, summary, weights_file
from hebelnet.model.encoded import EncodedData
from hebelnet.model.explain.methods import Explaining
from hebelnet.model.inference import evaluation
from hebelnet.model.inference.predictor import Predictor
from hebelnet.model.inference.predictor_cache import PredictorCache, make_predictor


class NeuralNet(Explaining):
    """A stack of layers that ends in an output layer. Widths come from the data, at `build`.

    The methods that take rows `x` accept whatever `DataProvider` does, or a provider. They run on
    `device`: by default where x is. They compute in float32, or in float64 after fp64 training.
    """

    member_weights: tuple[float, ...] | None = None  # of an ensemble whose members count unequally
    has_trained_body = False  # from `with_head`, until the head is built
    _body: Sequence[Layer] = ()  # the layers that it kept, until then
    _link_terms: LinkTerms | None = None  # for an offset and monotone constraints

    def __init__(
        self, layers: Sequence[Layer], seed: int = 0, *, preprocessing: Preprocessing | None = None
    ) -> None:
        self.metadata: dict[str, Any] = {}
        self._predictors = PredictorCache()
        self._set_up(layers, seed, preprocessing)

    def _set_up(
        self, layers: Sequence[Layer], seed: int, preprocessing: Preprocessing | None
    ) -> None:
        layers = Chain(layers).layers
        outputs = [layer for layer in layers if isinstance(layer, OutputLayer)]
        expected = "a list that ends in its one output layer (softmax, logistic, regression ...)"
        require(len(outputs) == 1 and outputs[0] is layers[-1], "layers", layers, expected)
        require_count("seed", seed, least=0, below=2**32)
        ok = isinstance(preprocessing, Preprocessing | None)
        require(ok, "preprocessing", preprocessing, "a Preprocessing")
        self.layers = claim(layers)
        self.seed = int(seed)
        self.preprocessing = preprocessing or Preprocessing(sequences=reads_sequences(layers))
        self.target_names: list[str] = []
        self.steps_trained = 0
        self._front: Layer | None = None  # reads what preprocessing adds to a row
        self.is_built = False
        self._shapes: dict[str, Shape] = {}

    def __repr__(self) -> str:
        return f"NeuralNet({self.layers!r}, seed={self.seed})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._predictors = PredictorCache()
        for key, value in state.items():
            setattr(self, "is_built" if key == "_built" else key, value)  # as the first release had

    def __str__(self) -> str:
        """A table of the layers, with their widths and numbers of parameters."""
        return summary.as_text(self.outline(), self.preprocessing.width if self.is_built else None)

    def build(self, data: Provider) -> None:
        """Fit the preprocessing, learn the targets and draw the first weights, unless done already.

        `train` calls this. If it fails, the model stays as it was.
        """
        require(isinstance(data, Provider), "data", type(data), "a provider: DataProvider(x, y)")
        if not len(data):
            raise InputError("there are no training rows")
        if not self.is_built:
            with self.undone_on_error():
                self._observe(weighted_rows(data))
                self.draw_weights(data)
            self.encoded(data).warn_if_made_dense()
        self.require_built()

    def _observe(self, data: Provider) -> None:
        self.preprocessing = copy.deepcopy(self.preprocessing)  # another model may hold it too
        self.preprocessing.fit(data)
        for rows in each_block(data):
            if not rows.y:
                raise InputError("the training data has no targets")
            self.target_names = list(rows.y)
            self.head.observe(rows.y)

    def with_head(self, head: OutputLayer, *, freeze: bool = False) -> "NeuralNet":
        """A copy with another output layer, to fine-tune. It keeps the fitted preprocessing.

        The head learns its targets, and gets its weights, from the next training rows. With
        `freeze`, only it is trained.
        """
        if not self.has_trained_body:
            self.require_built()
        require(
            isinstance(head, OutputLayer), "head", head, "an output layer, such as SoftmaxLayer()"
        )
        require_flag("freeze", freeze)
        tuned = NeuralNet([head], self.seed, preprocessing=self.preprocessing.frozen())
        body = self.layers[:-1] if self.is_built else self._body
        tuned._front, trunk, tuned._body = copy.deepcopy((self._front, self.layers[:-1], body))
        tuned.layers, tuned.has_trained_body = [*trunk, tuned.head], True
        if freeze:
            Chain(tuned.network().layers[:-1]).frozen = True
        else:
            tuned.preprocessing.expect_new_words()
        return tuned

    def draw_weights(self, data: Provider) -> None:
        sample: Sample = functools.cache(
            lambda: self.encoded(weighted_rows(data)).sample(self.seed).x
        )
        if self.has_trained_body:
            self._claim_added_layers()
        else:
            self._add_front()
        self._add_link_terms()
        new, width = self.network(), self.preprocessing.width
        if self.has_trained_body:  # whose outputs are then the inputs of what is new
            depth = bool(self._front) + len(self._body)
            sample = LazySample(sample, functools.partial(run_on_host, new.part(slice(depth))))
            new, width = Chain(new.layers[depth:]), sample().shape[1]
        new.build(width)
        needed = sum(parameter.value.nbytes for parameter in self.parameters().values())
        if needed > 1 << 30 and 3 * needed > (free := make_ops("cpu").free_bytes()):
            raise InputError(
                f"the model is too large: its weights take {needed / 1e9:,.1f} GB, and the host, "
                f"which must hold them three times, has {free / 1e9:,.1f} GB free"
            )
        new.initialize(np.random.default_rng(self.seed), sample)
        for parameter in self.parameters().values():
            parameter.value = np.asarray(parameter.value, np.float32)
        self.has_trained_body, self._body = False, ()
        self.is_built, self._shapes = True, self._present_shapes()

    def _claim_added_layers(self) -> None:
        self._body = [layer for layer in self._body if layer in self.layers]
        kept, added = self.layers[: len(self._body)], self.layers[len(self._body) : -1]
        if kept != self._body:
            raise InputError("after with_head, layers can be added only just before the head")
        self.layers = [*kept, *claim(added), self.head]

    def parameters(self) -> dict[str, Parameter]:
        """By name, such as "0.weights" for the weights of layer 0."""
        return {
            f"{place}.{name}": parameter
            for place, layer in self._named_layers()
            for name, parameter in layer.parameters().items()
        }

    def predictor(self, device: str = "auto", precision: str = "fp32") -> Predictor:
        """A snapshot of the model on a device, which answers sooner than the model itself."""
        self.require_built()
        return make_predictor(
            members_of(self), self.member_weights, device, precision, snapshot=True
        )

    def predict(self, x: Any, *, device: str | None = None) -> Any:
        """Labels or numbers, in the terms of the training targets."""
        return self.live_predictor(x, device).predictions(x)

    def predict_proba(self, x: Any, *, device: str | None = None) -> Any:
        """Probabilities, a column for each of the output layer's `classes` or for each label."""
        return self.live_predictor(x, device).probabilities(x)

    def predict_variance(self, x: Any, *, device: str | None = None) -> Any:
        """The variance of each prediction, for a regression with the Gaussian loss."""
        return self.live_predictor(x, device).results(x, self.head.variance)

    def activations(self, x: Any, layer: int, *, device: str | None = None) -> Array:
        """The output of `layers[layer]`."""
        depth = self.depth_of("layer", layer)
        return self.live_predictor(x, device).results(x, lambda z: z, depth=depth)

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        *,
        weights: Any = None,
        top_k: int = 5,
        device: str | None = None,
    ) -> dict[str, Any]:
        """The number of rows, the loss without penalties or smoothing, and the task's metrics."""
        require_count("top_k", top_k)
        return self.scored(provider_of(x, y, weights), device).metrics(top_k)

    def input_gradients(
        self, x: Any, y: Any = None, *, output: int | None = None, device: str | None = None
    ) -> Any:
        """For each row, the gradient by x of its loss against y, or else of one `output`.

        An output is a logit, or a regression's prediction (for Poisson, its logarithm).
        """
        require(y is None or output is None, "output", output, "left out when y is given")
        data = provider_of(x, y, None)
        return evaluation.input_gradients(self.live_predictor(data, device), data, output)

    def save(self, path: PathLike) -> None:
        checkpoint.write(path, {"model": self.state()})

    def save_weights(self, path: PathLike) -> None:
        """Write the parameters' values, and nothing else, as a safetensors file."""
        self.require_built()
        weights_file.write(path, self.parameters())

    def load_weights(self, path: PathLike) -> None:
        """Give a built model the values in a safetensors file, which has just its parameters."""
        self.require_built()
        weights_file.read(path, self.parameters())
        self.intervals = None
        for member in members_of(self):
            member.steps_trained = member.steps_trained or 1  # so that copies start from them

    @property
    def head(self) -> OutputLayer:
        return cast(OutputLayer, self.layers[-1])

    def _named_layers(self) -> Iterator[tuple[str, Layer]]:
        if self._front:
            yield type(self._front).__name__.lower(), self._front
        for i, layer in enumerate(self.layers):
            if self._link_terms and i == len(self.layers) - 1:
                yield "link", self._link_terms
            yield str(i), layer

    def walk(self) -> Iterator[tuple[str, Layer]]:
        for place, layer in self._named_layers():
            yield from layer.walk(place)

    def weights_in_use(self) -> int:
        """Those that one row meets, roughly: not the tables in which its codes are looked up."""
        layers = Chain([layer for member in members_of(self) for layer in member.layers])
        return sum(parameter.value.size for parameter in layers.parameters().values())

    def outline(self) -> list[summary.Line]:
        n_in = self.preprocessing.layers_width if self.is_built else None
        return summary.outline(self._named_layers(), n_in)

    def network(self) -> Chain:
        layers = [layer for _, layer in self._named_layers()]
        return BypassChain(layers, self._link_terms.columns) if self._link_terms else Chain(layers)

    def depth_of(self, key: str, layer: int) -> int:
        """How many layers of `network` lead to the output of `layers[layer]`."""
        count = len(self.layers)
        require_count(key, layer, least=-count, below=count)
        is_last = layer % count == count - 1
        return layer % count + 1 + (self._front is not None) + bool(is_last and self._link_terms)

    def _add_front(self) -> None:
        p = self.preprocessing
        resets = p.reset_feature is not None
        layout = InputLayout(
            p.numbers,
            p.embedding_sizes,
            p.embedding_width,
            p.steps,
            resets,
            p.id_sizes,
            p.buckets,
            p.layers_width,
        )
        self._front = connect(self.layers, layout)

    def _add_link_terms(self, outputs: range | None = None) -> None:
        """Without `outputs`, the head says which they are, and must have seen the targets."""
        self._link_terms = None
        if bypass := self.preprocessing.bypass:
            kinds = [True] * (bypass.offset is not None) + [False] * bool(bypass.basis)
            try:
                found = [outputs] if outputs else list(map(self.head.rising_outputs, kinds))
            except SettingError as error:
                if not self.has_trained_body:
                    raise
                kept = f"a model keeps its {error.key} when it gets a new output layer"
                raise InputError(f"{kept}, and {error}") from error
            self._link_terms = LinkTerms(bypass.offset is not None, bypass.basis, found[0])

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """So that a second try is not marked by the classes, counts or widths of the first."""
        before: list[tuple[object, dict[str, Any]]] = [(self, dict(vars(self)))]
        before += [(layer, attributes(layer)) for _, layer in self.walk()]
        try:
            yield
        except BaseException:
            for owner, kept in before:
                object.__setattr__(owner, "__dict__", kept)
            raise

    def encoded(self, data: Provider) -> EncodedData:
        takes_sparse = bool(members_of(self)[0].network().takes_sparse())
        return EncodedData(data, self.preprocessing, self.head, self.target_names, takes_sparse)

    def live_predictor(self, x: Any, device: str | None, compiled: bool = False) -> Predictor:
        """The model's own predictor, with the weights as they are now; by default where x is.

        A `compiled` one takes longer to start on the CPU, and is faster for very many rows.
        """
        return self._predictors.get(self, members_of(self), x, device, compiled)

    def scored(self, data: Provider, device: str | None) -> evaluation.Scored:
        return evaluation.scored(self.live_predictor(data, device), data)

    def require_built(self) -> None:
        if not self.is_built:
            raise InputError("the model has no weights yet; train it first")
        if odd := self._present_shapes().items() ^ self._shapes.items():
            raise InputError(
                f"{listing(sorted({name for name, _ in odd}))} came, went or changed shape after "
                "the model was built; for other layers or widths, make a new NeuralNet"
            )

    def _present_shapes(self) -> dict[str, Shape]:
        return {name: parameter.value.shape for name, parameter in self.parameters().items()}

    def state(self) -> checkpoint.Tree:
        self.require_built()
        terms = self._link_terms
        return {
            "layers": describe(self.layers),
            "seed": self.seed,
            "preprocessing": self.preprocessing.state(),
            "target_names": self.target_names,
            "steps_trained": self.steps_trained,
            "metadata": self.metadata,
            "intervals": self.intervals,
            "link_outputs": terms and [terms.outputs.start, terms.outputs.stop],
            "fitted": {
                name: {key: getattr(layer, key) for key in layer.fitted}
                for name, layer in self.walk()
                if layer.fitted
            },
            "parameters": {
                name: parameter.__getstate__() for name, parameter in self.parameters().items()
            },
        }

    def restore(self, state: checkpoint.Tree) -> None:
        self.preprocessing = Preprocessing.from_state(state["preprocessing"])
        self.target_names = state["target_names"]
        self.steps_trained, self.metadata = state["steps_trained"], state["metadata"]
        self.intervals = state.get("intervals")
        stored = {name: Parameter(**entry) for name, entry in state["parameters"].items()}
        self._add_front()
        self._add_link_terms(range(*state.get("link_outputs") or [0]))
        restore(self._named_layers(), self.preprocessing.layers_width, state["fitted"], stored)
        self.is_built, self._shapes = True, self._present_shapes()


def members_of(model: NeuralNet) -> list[NeuralNet]:
    """An ensemble's members, or else the model itself."""
    return getattr(model, "members", [model])
