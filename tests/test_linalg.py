import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hebelnet import InputError, linalg
from hebelnet.backends.arrays import as_host_array as host

DTYPES = ["float32", "float64", "complex64", "complex128"]
OPS = {"n": lambda m: m, "t": lambda m: m.mT, "c": lambda m: m.conj().mT}


@pytest.fixture
def put(device):
    if device == "cpu":
        return np.array
    import cupy

    return cupy.array


def draw(*shape, dtype="float64", order="C"):
    real, imaginary = np.random.default_rng(shape).standard_normal((2, *shape))
    return np.asarray(real + 1j * imaginary if "complex" in dtype else real, dtype, order)


def close(found, expected):
    assert found.shape == expected.shape
    assert found.dtype == expected.dtype
    assert_allclose(host(found), expected, atol=500 * np.finfo(expected.dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES)
def test_dot_with_every_transpose_and_order(put, dtype):
    for ta, tb, order_a, order_b in itertools.product("NtC", "nTc", "CF", "CF"):
        a = draw(*((3, 4) if ta == "N" else (4, 3)), dtype=dtype, order=order_a)
        b = draw(*((4, 5) if tb == "n" else (5, 4)), dtype=dtype, order=order_b)
        product = linalg.dot(put(a), put(b), ta, tb)
        close(product, OPS[ta.lower()](a) @ OPS[tb.lower()](b))
        assert product.flags.f_contiguous == (order_a == order_b == "F")


def test_dot_of_vectors_and_batches(put):
    u, v, m, batch = (draw(*s, dtype="complex64") for s in [(3,), (4,), (3, 4), (2, 3, 4)])
    close(linalg.dot(put(m), put(v)), m @ v)
    close(linalg.dot(put(u), put(m)), u @ m)
    close(linalg.dot(put(m), put(u), "t"), m.T @ u)
    close(linalg.dot(put(batch), put(batch), "c"), batch.conj().mT @ batch)
    close(linalg.dot(put(batch), put(m), "n", "t"), batch @ m.T)
    close(linalg.dot(put(m)[:, ::2], put(v)[::2]), m[:, ::2] @ v[::2])
    for letter, expected in ("N", u @ u), ("C", np.vdot(u, u)):
        number = linalg.dot(put(u), put(u), letter)
        assert isinstance(number, np.complex64)
        close(number, expected)


@pytest.mark.parametrize("order", "CF")
def test_dot_scales_and_adds_to_out(put, order):
    a, c = draw(4, 3), draw(3, 3, order=order)
    out = put(c)
    assert linalg.dot(put(a), put(a), "T", "N", None, out, alpha=2, beta=-0.5) is out
    close(out, 2 * a.T @ a - 0.5 * c)
    out = put(np.full((3, 3), np.nan))
    close(linalg.dot(put(a), put(a), "T", out=out), a.T @ a)
    close(linalg.dot(out, out, out=out), a.T @ a @ a.T @ a)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_inv_and_add_diag(put, dtype, batch):
    a, d = draw(*batch, 4, 4, dtype=dtype), draw(4, dtype=dtype) + 9
    given = put(a)
    total = linalg.add_diag(put(d), given)
    close(total, a + np.diag(d))
    close(linalg.inv(total), np.linalg.inv(a + np.diag(d)))
    assert_array_equal(host(given), a)
    assert linalg.add_diag(put(d), given, True) is given
    assert linalg.inv(given, overwrite=True) is given
    close(given, np.linalg.inv(a + np.diag(d)))


def test_a_singular_matrix_has_no_inverse(put):
    with pytest.raises(np.linalg.LinAlgError):
        linalg.inv(put(np.ones((3, 3))))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_eig_sym_reads_one_triangle(put, dtype, batch):
    a = draw(*batch, 5, 5, dtype=dtype)
    a = a + a.conj().mT
    for uplo, triangle in ("L", np.tril(a)), ("u", np.triu(a)):
        w, v = map(host, linalg.eig_sym(put(triangle), uplo=uplo))
        assert (np.diff(w) > 0).all()
        close(v * w[..., None, :] @ v.conj().mT, a)
        close(linalg.eig_sym(put(triangle), vectors=False, uplo=uplo), w)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (2, 5, 3)])
def test_svd_gives_the_factors_asked_for(put, dtype, shape):
    a, (m, n) = draw(*shape, dtype=dtype), shape[-2:]
    for jobu, jobvt in itertools.product("As", "aS"):
        u, s, vh = map(host, linalg.svd(put(a), jobu, jobvt))
        assert u.shape[-2:] == (m, m if jobu == "A" else 3)
        assert vh.shape[-2:] == (n if jobvt == "a" else 3, n)
        assert (np.diff(s) < 0).all()
        close(u[..., :3] * s[..., None, :] @ vh[..., :3, :], a)
    close(linalg.svd(put(a), "N", "N"), s)
    assert [x.shape for x in linalg.svd(put(a), "S", "N")] == [u.shape, s.shape]
    assert [x.shape for x in linalg.svd(put(a), "N", "S")] == [s.shape, vh.shape]


M = np.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.dot(M, M), r"\(2, 3\) and \(2, 3\).*3 columns meet 2 rows"),
        (lambda: linalg.dot(M, 2.0), "vectors, matrices or batches"),
        (lambda: linalg.dot(np.ones((2, 3, 3)), np.ones((4, 3, 3))), "batches differ"),
        (lambda: linalg.dot(M, M.astype("f4"), "T"), "a: float64, b: float32"),
        (lambda: linalg.dot(M.astype("i4"), M, "T"), "a holds int32; convert"),
        (lambda: linalg.dot(M, M, "H"), "transa must be one of N, T, C"),
        (lambda: linalg.dot(M, M, "T", beta=1), "beta must be 0"),
        (lambda: linalg.dot(M, M, "T", alpha=1j), "alpha must be a real number"),
        (lambda: linalg.dot(M, M, "T", out=np.ones((1, 3, 3))), "out has shape"),
        (lambda: linalg.dot(M, M[0], out=[0.0, 0.0]), "can be written to"),
        (lambda: linalg.inv(M), "square matrix"),
        (lambda: linalg.add_diag(np.ones(1), np.eye(2)), "d has shape"),
        (lambda: linalg.eig_sym(np.eye(2), uplo="LU"), "uplo must be one of L, U"),
        (lambda: linalg.svd(M[0]), "must be a matrix"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.gpu
def test_arrays_on_two_devices_are_refused():
    import cupy

    with pytest.raises(InputError, match="a: cuda:0, b: cpu"):
        linalg.dot(cupy.eye(2), np.eye(2))
