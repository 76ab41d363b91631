"""A recommender learns each user's taste from nothing but ids and ratings."""

import numpy as np

import hebelnet as hn
from hebelnet.data import DataProvider, Preprocessing, hold_out
from hebelnet.layers import HiddenLayer, LinearRegressionLayer
from hebelnet.optimizers import AdamW, Cosine

USERS, FILMS, RATINGS = 30_000, 500, 1_000_000

# Made-up ratings: a film's quality, how well it suits the user, and noise.
rng = np.random.default_rng(0)
taste, genre, quality = (
    rng.normal(size=(USERS, 2)),
    rng.normal(size=(FILMS, 2)),
    rng.normal(size=FILMS),
)
user, film = rng.integers(USERS, size=RATINGS), rng.integers(FILMS, size=RATINGS)
stars = 3 + 0.5 * (
    quality[film] + (taste[user] * genre[film]).sum(1) + rng.normal(size=RATINGS) / 2
)
ratings = DataProvider({"user": user, "film": film}, stars, batch_size=512)
data, held_out = hold_out(ratings, 0.05)

model = hn.NeuralNet(
    [HiddenLayer(64), HiddenLayer(64), LinearRegressionLayer()],
    preprocessing=Preprocessing(columns={"user": "id", "film": "id"}),
)
hn.train(model, data, AdamW(Cosine(0.01), weight_decay=0.1), epochs=6, progress=False)

films = np.arange(FILMS)
liked = model.predict({"user": np.full(FILMS, 7), "film": films}).argsort()[::-1][:5]
popular = model.predict({"user": np.full(FILMS, -1), "film": films})  # for someone new
error, by_quality = model.evaluate(held_out)["rmse"], np.std(stars - 0.5 * quality[film])
print(f"user 7 should see {liked}; the error is {error:.2f} stars, {by_quality:.2f} without taste")
assert error < 0.6 * by_quality
assert np.corrcoef(popular, quality)[0, 1] > 0.9
