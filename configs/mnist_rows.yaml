# Handwritten digits as sequences: an LSTM reads the 28 rows of pixels, downwards and upwards.
name: mnist_rows
seed: 0

data:
  dataset: mnist
  fallback: mnist-sample  # a sixth of MNIST that ships with hebelnet, for when the download fails
  sequences: true
  batch_size: 100

model:
  layers:
    - {type: dropout, rate: 0.1}
    - {type: lstm, units: 128, bidirectional: true}
    - {type: dropout, rate: 0.2}
    - {type: softmax, label_smoothing: 0.1}

optimizer:
  type: adamw
  learning_rate: {type: cosine, peak: 0.005, warmup: 0.05}
  weight_decay: 0.05
  clip_norm: 1

training:
  epochs: 15
  precision: bf16
