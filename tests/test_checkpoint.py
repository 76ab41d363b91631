import errno
import json
import os
import sys
import tracemalloc
import zlib
from contextlib import contextmanager, suppress

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hebelnet as hn
from hebelnet.layers import Columns, Dropout, HiddenLayer, Layer, Parameter, Residual, SoftmaxLayer
from hebelnet.model import checkpoint
from hebelnet.optimizers import Linear, PiecewiseLinear
from tests.toys import assert_same_weights, blobs, fit

X, Y = blobs()
WEIGHTS = "model/parameters/1.weights/value"


class Shift(Layer):
    """Allocates in `build` as users do, with no thought of limits."""

    def __init__(self, note=None):
        self.note = note

    def build(self, n_in):
        self.shift = Parameter(np.ones(n_in), frozen=True)
        return n_in

    def feed_forward(self, x, ctx):
        return x + self.shift.value, None

    def backprop(self, df_output, cache, ctx):
        return df_output, {}


@pytest.fixture(scope="module")
def model():
    head = SoftmaxLayer(class_weights={0: 2})
    return fit([Shift(), HiddenLayer(5, l2=0.1), Shift(), Dropout(Linear(0.2, 0)), head], X, Y)


@pytest.fixture(scope="module")
def fresh(model, tmp_path_factory):
    """Gives the path of a sound checkpoint, anew each time."""
    path = tmp_path_factory.mktemp("checkpoint") / "model.h5"
    model.save(path)
    sound = path.read_bytes()

    def write():
        path.write_bytes(sound)
        return path

    return write


@contextmanager
def editing(path):
    """The manifest's model, to be changed, and stored again under a valid checksum."""
    with h5py.File(path, "r+") as file:
        manifest = json.loads(file.pop("manifest")[...].tobytes())
        yield manifest["model"]
        text = json.dumps(manifest).encode()
        file["manifest"] = np.frombuffer(text, np.uint8)
        file.attrs["manifest_crc32"] = zlib.crc32(text)


@contextmanager
def allocating_at_most(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def test_a_loaded_model_is_the_same_and_saves_the_same_bytes(model, fresh, tmp_path):
    loaded = hn.load(fresh())
    assert_same_weights(loaded, model)
    assert loaded.evaluate(X, Y) == model.evaluate(X, Y)
    assert (loaded.steps_trained, loaded.layers[1].weights.l2) == (6, 0.1)
    loaded.save(tmp_path / "again.h5")
    assert (tmp_path / "again.h5").read_bytes() == fresh().read_bytes()


def test_a_list_or_dict_may_be_reused_once_a_layer_has_it(tmp_path):
    def layers(change):
        block, slices = [HiddenLayer(4)], [[0, 2], [2, 4]]
        points, weights = [[0, 0.1], [5, 0.2]], {0: 2.0}
        made = [
            Residual(block),
            Columns([[], []], slices),
            Dropout(PiecewiseLinear(points)),
            SoftmaxLayer(class_weights=weights),
        ]
        if change:
            block[0], slices[0][1], points[0][1], weights[0] = HiddenLayer(4, "tanh"), 1, 0.9, 9.0
        return made

    fit(layers(change=False), X, Y).save(tmp_path / "plain.h5")
    fit(layers(change=True), X, Y).save(tmp_path / "changed.h5")
    assert (tmp_path / "changed.h5").read_bytes() == (tmp_path / "plain.h5").read_bytes()


def test_a_subclass_may_fix_some_weight_options_and_pass_on_the_rest(tmp_path):
    class Penalised(HiddenLayer):
        def __init__(self, units, **options):
            super().__init__(units, l2=0.1, **options)

    model = fit([Penalised(4, init="he"), SoftmaxLayer()], X, Y)
    model.save(tmp_path / "model.h5")
    assert hn.load(tmp_path / "model.h5").layers[0].options == model.layers[0].options


def test_a_layer_may_have_an_attribute_called_family(tmp_path):
    model = fit([Shift(), SoftmaxLayer()], X, Y)
    model.layers[0].family = "poisson"
    model.save(tmp_path / "model.h5")
    assert_same_weights(hn.load(tmp_path / "model.h5"), model)


def test_any_hdf5_reader_finds_the_weights(model, fresh):
    with h5py.File(fresh()) as file:
        assert file.attrs["format_version"] == 2
        np.testing.assert_array_equal(file[WEIGHTS], model.layers[1].weights.value)


def test_it_loads_while_another_reader_has_it_open(model, fresh):
    with h5py.File(path := fresh()):
        assert_same_weights(hn.load(path), model)


def test_metadata_may_have_any_text_for_keys(fresh, tmp_path):
    loaded = hn.load(fresh())
    loaded.metadata = {key: np.arange(i) for i, key in enumerate(["a/b", ".", "", "ü", "#1", "a"])}
    loaded.save(tmp_path / "model.h5")
    np.testing.assert_equal(hn.load(tmp_path / "model.h5").metadata, loaded.metadata)


def test_it_loads_and_predicts_with_no_gpu_package(device, tmp_path, monkeypatch):
    model = fit([HiddenLayer(5), SoftmaxLayer()], X, Y, device=device)
    expected = model.predict_proba(X, device=device)
    model.save(tmp_path / "model.h5")
    for name in "cupy", "hebelnet.backends.cuda.api":
        monkeypatch.setitem(sys.modules, name, None)
    np.testing.assert_allclose(hn.load(tmp_path / "model.h5").predict_proba(X), expected, atol=1e-5)


def test_a_save_that_fails_leaves_the_earlier_file(model, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "model.h5"
    model.save(path)
    with pytest.raises(hn.InputError, match=r"cannot save .*note"):
        fit([Shift(note=print), SoftmaxLayer()], X, Y).save(path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*/model\.h5"):
        fit([SoftmaxLayer()], X, Y).save(path)
    assert_same_weights(hn.load(path), model)
    assert list(tmp_path.iterdir()) == [path]


def test_a_run_that_could_not_be_saved_does_not_begin(tmp_path):
    with pytest.raises(hn.InputError, match="cannot save the argument"):
        fit([Shift(note=print), SoftmaxLayer()], X, Y, out=tmp_path)


def test_what_is_no_checkpoint(tmp_path):
    h5py.File(tmp_path / "data.h5", "w").close()
    (tmp_path / "empty.h5").touch()
    for name, message in [
        ("absent.h5", "does not exist"),
        (".", "is a folder"),
        ("data.h5", "an HDF5 file, but not a hebelnet checkpoint"),
        ("empty.h5", "damaged or not a hebelnet checkpoint"),
    ]:
        with pytest.raises(hn.InputError, match=message):
            hn.load(tmp_path / name)


def test_a_newer_format_asks_for_an_upgrade(fresh):
    with h5py.File(path := fresh(), "r+") as file:
        file.attrs["format_version"] = checkpoint.FORMAT_VERSION + 1
    with pytest.raises(hn.InputError, match=r"newer.*upgrade hebelnet"):
        hn.load(path)


@settings(max_examples=30)
@given(st.floats(0, 1, exclude_max=True))
def test_a_truncated_file_is_refused(fresh, part):
    path = fresh()
    os.truncate(path, int(part * path.stat().st_size))
    with pytest.raises(hn.InputError):
        hn.load(path)


@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_a_flipped_bit_is_refused_or_harmless(model, fresh, random):
    path = fresh()
    content = bytearray(path.read_bytes())
    content[random.randrange(len(content))] ^= 1 << random.randrange(8)
    path.write_bytes(content)
    with suppress(hn.InputError):
        assert_same_weights(hn.load(path), model)


def places(tree):
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(item, dict | list):
            yield from places(item)


@settings(max_examples=80)
@given(st.randoms(use_true_random=True))
def test_any_value_in_the_manifest_loads_or_is_refused_without_taking_memory(fresh, random):
    with editing(path := fresh()) as stored:
        parent, key = random.choice(list(places(stored)))
        parent[key] = random.choice([None, -1, 10**8, 10**30, 0.5, "os.system", [], [10**8], {}])
    with allocating_at_most(1 << 24), suppress(hn.InputError):
        assert isinstance(hn.load(path), hn.NeuralNet)


@pytest.mark.parametrize("size", [10**5, 10**8, 10**30])
@pytest.mark.parametrize("key", ["units", "width"])
def test_a_size_that_is_merely_declared_is_not_allocated(fresh, key, size):
    with editing(path := fresh()) as stored:
        (stored["layers"][1]["arguments"] if key == "units" else stored["preprocessing"])[key] = (
            size
        )
    with allocating_at_most(1 << 24), pytest.raises(hn.InputError, match=r"declares|has shape"):
        hn.load(path)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("external link", "never followed"),
        ("soft link", "never followed"),
        ("external storage", "not a plain array"),
        ("virtual", "not a plain array"),
        ("compressed", "not a plain array"),
        ("huge", "declares 4,000,000,000,000 bytes"),
    ],
)
def test_an_array_must_lie_plainly_in_the_file(model, fresh, tmp_path, kind, message):
    model.save(other := str(tmp_path / "other.h5"))
    with h5py.File(path := fresh(), "r+") as file:
        file.move(WEIGHTS, "moved")
        if kind == "external link":
            file[WEIGHTS] = h5py.ExternalLink(other, WEIGHTS)
        elif kind == "soft link":
            file[WEIGHTS] = h5py.SoftLink("/moved")
        elif kind == "external storage":
            file.create_dataset(WEIGHTS, (4, 5), "f4", external=[(other, 0, 80)])
        elif kind == "virtual":
            layout = h5py.VirtualLayout((4, 5), "f4")
            layout[...] = h5py.VirtualSource(other, WEIGHTS, (4, 5))
            file.create_virtual_dataset(WEIGHTS, layout)
        elif kind == "compressed":
            file.create_dataset(WEIGHTS, data=file["moved"], compression="gzip")
        else:
            file.create_dataset(WEIGHTS, (10**6, 10**6), "f4")
    with pytest.raises(hn.InputError, match=message):
        hn.load(path)


def test_a_module_that_the_file_names_is_not_imported(fresh, tmp_path, monkeypatch):
    (tmp_path / "my_layers.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    with editing(path := fresh()) as stored:
        stored["layers"][0] |= {"type": "unheard_of", "plugin": "my_layers"}
    with pytest.raises(hn.InputError, match="defined in 'my_layers': import that module first"):
        hn.load(path)
    assert "my_layers" not in sys.modules
