"""Searches on a Ray cluster of this program's own, and counts what is sent to it."""

import pickle

import numpy as np
import ray

import hebelnet as hn
from hebelnet.data import DataProvider
from hebelnet.optimizers import SGD
from hebelnet.selection import cluster
from tests.toys import blobs, classifier

puts, put, jobs, collect = [], ray.put, [], cluster.RayWorkers._collect
ray.put = lambda value: puts.append(value) or put(value)
cluster.RayWorkers._collect = lambda *args: jobs.append(pickle.dumps(args[2])) or collect(*args)
data, options = DataProvider(*blobs(4000), 500), {"epochs": 1, "folds": 2, "progress": False}


def scores(**where):
    space = {"rate": hn.Range(0.01, 0.5)}
    make = lambda values: (classifier(), SGD(values["rate"]))  # noqa: E731
    found = hn.search(make, data, space, 4, parallel=2, device="cpu", **options, **where)
    return [trial.scores for trial in found.trials]


settings = {"num_cpus": 2, "object_store_memory": 100 << 20, "include_dashboard": False}
ray.init("local", _node_ip_address="127.0.0.1", **settings)
np.testing.assert_allclose(scores(cluster="auto"), scores(), rtol=1e-5)
assert (len(puts), len(jobs)) == (2, 4)  # each fold once, for two rounds of two jobs
assert max(map(len, jobs)) < puts[0].bytes / 4
assert ray.is_initialized()

alone, spread = (
    hn.cross_validate(classifier(), data, SGD(0.1), device="cpu", cluster=where, **options)
    for where in (None, "auto")
)
x = blobs()[0]
np.testing.assert_allclose(*(r.ensemble.predict_proba(x) for r in (alone, spread)), atol=1e-5)
ray.shutdown()
