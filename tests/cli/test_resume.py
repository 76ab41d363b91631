import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import hebelnet as hn
from hebelnet.cli.train import main as train
from hebelnet.model import checkpoint

ROOT = Path(__file__).parents[2]


class Killed(BaseException):
    pass


def assert_same_run(a, b):
    for name in "last.h5", "best.h5":
        ours, theirs = (hn.load(Path(folder, name)).parameters() for folder in (a, b))
        assert all(np.array_equal(ours[key].value, theirs[key].value) for key in ours)
    for name in "history.csv", "config.yaml":
        assert Path(a, name).read_text() == Path(b, name).read_text()
    ours, theirs = (json.loads(Path(folder, "metrics.json").read_text()) for folder in (a, b))
    assert ours | {"seconds": 0} == theirs | {"seconds": 0}


def start(*args):
    command = [sys.executable, "-m", "hebelnet.cli.train", *map(str, args)]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)


def wait_for(process, words):
    assert any(words in line for line in process.stderr)


def test_more_epochs_go_on_in_the_newest_folder_of_that_name(cli, small):
    assert cli(train, small, "--out", "whole").code == 0
    for other in "small-20000101-000000", "small-x-29990101-000000", "other-29990101-000000":
        Path("runs", other).mkdir(parents=True)
    old = set(Path("runs").iterdir())
    assert cli(train, small, "training.epochs=1").code == 0
    result = cli(train, small, "--resume")
    assert "resuming after epoch 1" in result.err
    (folder,) = set(Path("runs").iterdir()) - old
    assert_same_run(folder, "whole")


@pytest.mark.parametrize("out", [[], ["--out", "runs/new"]])
def test_with_nothing_to_resume_it_starts_afresh(cli, small, out):
    assert cli(train, small, "--resume", *out).code == 0
    assert len(list(Path().glob("runs/*/metrics.json"))) == 1


def test_a_finished_run_stays_as_it_is(cli, small):
    assert cli(train, small, "--out", "a").code == cli(train, small, "--out", "b").code == 0
    result = cli(train, "a/config.yaml", "--out", "a", "--resume")
    assert result.code == 0
    assert "epoch 1/3" not in result.err
    assert_same_run("a", "b")


@pytest.mark.parametrize(
    ("override", "words"),
    [
        (
            "optimizer.learning_rate.start=0.2",
            "optimizer.learning_rate.start was 0.1 and is now 0.2",
        ),
        ("model.layers.0.units=8", "model.layers.0.units was 16"),
        ("data.batch_size=10", "data.batch_size"),
        ("training.validate_every=2", "training.validate_every"),
        ("training.epochs=2", "past that"),
    ],
)
def test_a_changed_config_is_refused_and_nothing_is_lost(cli, small, override, words):
    cli(train, small, "--out", "a")
    before = {path: path.read_bytes() for path in Path("a").iterdir()}
    result = cli(train, small, override, "--out", "a", "--resume")
    assert result.code == 2
    assert words in result.err
    assert before == {path: path.read_bytes() for path in Path("a").iterdir()}


@pytest.mark.parametrize("change", ["training.patience=5", "training.precision=fp64"])
def test_patience_and_precision_may_change(cli, small, change):
    cli(train, small, "training.epochs=1", "training.patience=1", "--out", "a")
    assert cli(train, small, change, "--out", "a", "--resume").code == 0


def test_editing_the_runs_own_config_counts_as_a_change(cli, small):
    cli(train, small, "--out", "a")
    written = Path("a/config.yaml")
    written.write_text(written.read_text().replace("momentum: 0.9", "momentum: 0.5"))
    assert "optimizer.momentum was 0.9" in cli(train, written, "--out", "a", "--resume").err


@pytest.mark.parametrize("files_written", range(8))
def test_it_resumes_after_a_stop_between_any_two_files(cli, small, monkeypatch, files_written):
    cli(train, small, "--out", "whole")
    replace, done = Path.replace, []

    def replace_a_few(self, target):
        if len(done) == files_written:
            raise Killed
        done.append(replace(self, target))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_a_few)
        with pytest.raises(Killed):
            cli(train, small, "--out", "a")
    assert cli(train, small, "--out", "a", "--resume").code == 0
    assert_same_run("a", "whole")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_it_resumes_after_a_signal(cli, small, number):
    with start(small, "training.epochs=100000", "--out", "a") as process:
        wait_for(process, " 2/100000")
        process.send_signal(number)
        rest = process.stderr.read()
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert "Traceback" not in rest
    epochs = f"training.epochs={len(Path('a/history.csv').read_text().splitlines()) + 1}"
    assert cli(train, small, epochs, "--out", "a", "--resume").code == 0
    assert cli(train, small, epochs, "--out", "whole").code == 0
    assert_same_run("a", "whole")


@pytest.mark.slow
def test_twenty_kills_at_random_moments(cli, small):
    Path("eager.py").write_text(
        "import hebelnet.training.checkpointing.folder as f\nf.SAVE_SECONDS = 0\n"
    )
    args = small, "training.epochs=1000", "data.batch_size=10"
    rng = random.Random(0)
    for i in range(20):
        with start(*args, "--out", "a", "--resume", "--plugin", "eager") as process:
            # Most kills wait for an epoch, or on a busy machine all would fall before the first.
            wait_for(process, "train_loss" if i % 4 else "folder:")
            time.sleep(rng.uniform(0, 0.3))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert "resuming after" in cli(train, *args, "--out", "a", "--resume").err
    assert cli(train, *args, "--out", "whole").code == 0
    assert_same_run("a", "whole")


def run_on_table(cli, project, *more):
    return cli(train, f"{project}/table.yaml", "--out", f"{project}/run", "--device", "cpu", *more)


def begin_on_table(cli, section, more_data=""):
    Path("here").mkdir()
    x = np.random.default_rng(0).normal(size=(60, 3))
    np.savetxt("here/rows.csv", x, delimiter=",", header="a,b,y", comments="")
    data = f"data: {{train: rows.csv, test: rows.csv, target: y{more_data}}}"
    Path("here/table.yaml").write_text(f"{data}\ntraining: {{epochs: 2}}\n{section}")
    assert run_on_table(cli, "here").code == 0


def test_a_bag_that_is_terminated_says_so_and_resumes(cli, monkeypatch):
    Path("here").mkdir()
    x = np.random.default_rng(0).normal(size=(60, 3))
    np.savetxt("here/rows.csv", x, delimiter=",", header="a,b,y", comments="")
    Path("here/table.yaml").write_text("data: {train: rows.csv, target: y}\npreset: balanced")
    with monkeypatch.context() as patch:
        patch.setattr(
            "hebelnet.training.setup.build_together", lambda *_: signal.raise_signal(signal.SIGTERM)
        )
        result = run_on_table(cli, "here", "training.epochs=2")
    assert result.code == 128 + signal.SIGTERM
    assert "interrupted after 0 of 5 nets; resume from" in result.err
    assert run_on_table(cli, "here", "training.epochs=2", "--resume").code == 0


@pytest.mark.parametrize("section", ["preset: fast", "preset: balanced"])
def test_a_run_resumes_after_it_has_moved_with_its_data(cli, section):
    begin_on_table(cli, section)
    before = json.loads(Path("here/run/metrics.json").read_text())["test"]
    Path("here").rename("there")
    result = run_on_table(cli, "there", "--resume")
    assert result.code == 0, result.err
    assert "resuming" in result.err
    assert json.loads(Path("there/run/metrics.json").read_text())["test"] == before
    assert "there" in hn.load("there/run/best.h5").metadata["config"]


def test_other_rows_of_the_same_name_are_not_resumed_on(cli):
    begin_on_table(cli, "preset: fast")
    shutil.copytree("here", "there")
    assert "data.train was" in run_on_table(cli, "there", "--resume").err
    shutil.rmtree("here")
    header, *rows = Path("there/rows.csv").read_text().splitlines()
    Path("there/rows.csv").write_text("\n".join([header, *rows[::-1]]))
    assert "other training rows" in run_on_table(cli, "there", "--resume").err


def test_a_search_cannot_tell_moved_rows_from_others(cli):
    begin_on_table(cli, "search: {trials: 2, space: {optimizer.weight_decay: [0.0, 0.1]}}")
    Path("here").rename("there")
    assert "data.train was" in run_on_table(cli, "there", "--resume").err


@pytest.mark.parametrize("time", ["", ", time: a"])
def test_resuming_a_finished_bag_loses_neither_its_nets_nor_their_time(cli, time):
    def resumed(*overrides):
        result = run_on_table(cli, "here", "--resume", *overrides)
        return result, json.loads(Path("here/run/metrics.json").read_text())

    begin_on_table(cli, "preset: balanced", time)
    first = json.loads(Path("here/run/metrics.json").read_text())
    with checkpoint.reading(Path("here/run/members/0-0.h5"), "fit") as tree:
        assert resumed()[1]["seconds"] > tree["fit"]["seconds"]
    assert "which has had 2 already" in resumed("training.epochs=1")[0].err
    _, cut = resumed("training.epochs=50", "time_limit=1e-9")
    assert (cut["test"], cut["out_of_time"]) == (first["test"], True)
    assert resumed("training.epochs=3")[1]["epochs"] == 3
