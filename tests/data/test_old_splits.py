import numpy as np

from hebelnet.data import DataProvider, hold_out, old_splits
from hebelnet.data.split import split_again


def test_a_split_of_a_split_is_made_again_with_the_rows_of_weight_0():
    def parts():
        data = DataProvider(np.arange(100.0)[:, None], np.arange(100.0), weights=np.arange(100) % 4)
        return hold_out(hold_out(data, 0.2)[0], 0.25)

    def rows(providers):
        return [part.read(0, len(part))[0].tolist() for part in providers]

    present = parts()
    assert list(map(len, present)) == [45, 15]
    assert tuple(map(split_again, present)) == present
    with old_splits.used_if(True):
        assert list(map(len, parts())) == [60, 20]
        assert rows(map(split_again, present)) == rows(parts())
