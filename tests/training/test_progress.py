import re
import sys

from hebelnet.data import DataProvider
from tests.toys import blobs, classifier, train

DATA = DataProvider(*blobs(), 16)


def test_off_a_terminal_each_epoch_is_a_plain_line_on_stderr(capsys):
    train(classifier(), DATA, epochs=3, validation=DATA, progress=True)
    out, err = capsys.readouterr()
    line = r"epoch \d/3  train_loss \S+  val_loss \S+  val_error \S+  0:00:\d\d left\n"
    assert re.fullmatch(line * 3, err)
    assert not out


def test_on_a_terminal_there_is_a_bar_and_the_cursor_comes_back(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    train(classifier(), DATA, epochs=3, validation=DATA, progress=True)
    out, err = capsys.readouterr()
    assert re.search(r"epoch 3/3.*━.*left.*\n.*val_error", err)
    assert err.rfind("\x1b[?25h") > err.rfind("\x1b[?25l") >= 0
    assert not out


def test_it_can_be_silent(capsys):
    train(classifier(), DATA, progress=False)
    assert capsys.readouterr() == ("", "")
