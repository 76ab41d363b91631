# Permutation-invariant MNIST: no convolutions, and nothing that knows which pixels are neighbours.
# The widths and the noise follow the supervised baseline of Rasmus et al. (2015). The recipe was
# chosen on 10,000 held-out training images, and here trains on all 60,000.
name: mnist_deep
seed: 0

data:
  dataset: mnist
  validation: 0
  batch_size: 250

model:
  layers:
    - {type: gaussian_noise, deviation: 0.3}
    - {type: hidden, units: 1000, activation: linear}
    - {type: batch_norm, activation: relu}
    - {type: gaussian_noise, deviation: 0.3}
    - {type: hidden, units: 500, activation: linear}
    - {type: batch_norm, activation: relu}
    - {type: gaussian_noise, deviation: 0.3}
    - {type: hidden, units: 250, activation: linear}
    - {type: batch_norm, activation: relu}
    - {type: gaussian_noise, deviation: 0.3}
    - {type: hidden, units: 250, activation: linear}
    - {type: batch_norm, activation: relu}
    - {type: gaussian_noise, deviation: 0.3}
    - {type: hidden, units: 250, activation: linear}
    - {type: batch_norm, activation: relu}
    - {type: gaussian_noise, deviation: 0.3}
    - {type: softmax, label_smoothing: 0.1}

optimizer:
  type: adamw
  learning_rate: {type: cosine, peak: 1.5e-3, warmup: 0.05}
  weight_decay: 0.1

training:
  epochs: 250
  precision: bf16
