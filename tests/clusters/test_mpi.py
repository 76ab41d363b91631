import json
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np
import pytest

pytestmark = pytest.mark.slow
TRAIN = sys.executable, "-m", "hebelnet.cli.train", "c.yaml", "--plugin", "trap"


@pytest.fixture
def mpiexec(isolated):
    if not find_spec("mpi4py"):  # importing its MPI would start one in this process
        pytest.skip("needs mpi4py")
    if not (shutil.which("mpiexec") or shutil.which("mpiexec", path=Path(sys.executable).parent)):
        pytest.skip("needs mpiexec")
    as_any_user = "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"
    return lambda n, *command: isolated("env", *as_any_user, "mpiexec", "-n", n, *command)


def weights(path):
    with h5py.File(path) as file:
        return np.concatenate(
            [own["value"][...].ravel() for own in file["model/parameters"].values()]
        )


@pytest.mark.parametrize("ranks", [2, 3])
def test_several_ranks_give_one_ranks_weights(mpiexec, ranks):
    done = mpiexec(ranks, sys.executable, "-m", "mpi4py", "-m", "same_batches")
    assert (done.returncode, done.stdout) == (0, "all agree\n"), done.stderr


def test_the_command_writes_one_run(mpiexec, isolated):
    done = mpiexec(2, *TRAIN, "data.shuffle=false")
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("test: "), done.stderr.count("folder: ")) == (1, 1)
    (folder,) = Path("runs").iterdir()
    assert json.loads((folder / "metrics.json").read_text())["ranks"] == 2
    assert isolated(*TRAIN, "data.shuffle=false", "--out", "alone").returncode == 0
    np.testing.assert_allclose(weights(folder / "best.h5"), weights("alone/best.h5"), atol=1e-5)
    refused = isolated(*TRAIN, "data.shuffle=false", "--resume")
    assert "another number of ranks" in refused.stderr


def test_a_failing_rank_ends_the_job_and_the_job_resumes(mpiexec):
    args = *TRAIN, "training.epochs=9", "model.layers.1.dropout=0.2", "--resume", "--out"
    assert mpiexec(2, *args, "whole").returncode == 0
    endings = {"raise": "the disk of rank 1 is gone", "SIGKILL": "", "SIGTERM": "interrupted after"}
    for action, words in endings.items():
        Path("trap").write_text(action)
        done = mpiexec(2, *args, "parts")
        assert done.returncode != 0
        assert words in done.stderr
        assert Path("parts/last.h5").exists()
        assert not Path("parts/metrics.json").exists()
    done = mpiexec(2, *args, "parts")
    assert "resuming after epoch" in done.stderr
    assert (weights("parts/last.h5") == weights("whole/last.h5")).all()
    assert Path("parts/history.csv").read_text() == Path("whole/history.csv").read_text()


@pytest.mark.parametrize(
    ("override", "code", "words"),
    [
        ("data.target=knid", 2, "did you mean 'kind'"),
        ("cross_validation.folds=2", 2, "mpiexec trains one model"),
        ("optimizer={type: sgd, learning_rate: 1e9}", 1, "diverged in epoch 1"),
    ],
)
def test_an_error_of_all_ranks_is_shown_once(mpiexec, override, code, words):
    done = mpiexec(2, *TRAIN, override, "--out", "run")
    assert (done.returncode, done.stderr.count(words)) == (code, 1), done.stderr
    assert not Path("run").exists()
