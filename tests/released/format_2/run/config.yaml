name: run
seed: 0
data:
  dataset: mnist-sample
  fallback: null
  parts: [train, validation, test]
  one_hot: false
  train: null
  validation: 0.16666666666666666
  test: null
  split: null
  target: null
  inputs: null
  weights: null
  group: null
  time: null
  offset: null
  task: null
  delimiter: null
  encoding: null
  header: null
  decimal: null
  date_format: null
  missing: null
  sheet: null
  columns: null
  drop: null
  scale: pixels
  whiten: null
  whiten_components: null
  whiten_eps: 1.0e-05
  sequences: false
  reset_feature: null
  batch_size: 1000
  shuffle: true
  stream: null
preset: auto
time_limit: null
init: null
model:
  layers:
  - type: hidden
    units: 3
    activation: tanh
    dropout: 0.1
    l1: 0.0
    l2: 0.0
    max_norm: null
    rate_multiplier: 1.0
    frozen: false
    init: lecun
    init_scale: 1.0
  - type: softmax
    label_smoothing: 0.0
    classes: null
    class_weights: null
    refit_bias: false
    threshold: null
    l1: 0.0
    l2: 0.0
    max_norm: null
    rate_multiplier: 1.0
    frozen: false
    init: lecun
    init_scale: 1.0
output: null
monotone: null
threshold: null
optimizer:
  type: sgd
  learning_rate:
    type: exponential
    start: 0.2
    decay: 0.9
    per: epoch
  momentum: 0.9
  nesterov: false
  weight_decay: 0.0
  clip_norm: null
training:
  epochs: 2
  device: auto
  precision: tf32
  engine: auto
  monitor: loss
  patience: null
  restore_best: true
  validate_every: 1
  progress: true
  save_every: null
  calibrate_batches: 0
  tensorboard: false
  average: null
ensemble: null
cross_validation: null
search: null
portfolio: null
cluster: null
