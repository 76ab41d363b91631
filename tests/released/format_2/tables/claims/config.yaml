name: claims
seed: 0
data:
  dataset: null
  fallback: null
  parts: [train, validation, test]
  one_hot: false
  train: /tmp/tmprilic726/rows.csv
  validation: 0.1
  test: null
  split: null
  target: claims
  inputs: null
  weights: null
  group: null
  time: day
  offset: years
  task: null
  delimiter: null
  encoding: null
  header: null
  decimal: null
  date_format: null
  missing: null
  sheet: null
  columns: null
  drop: [sold, price, note]
  scale: standard
  whiten: null
  whiten_components: null
  whiten_eps: 1.0e-05
  sequences: false
  reset_feature: null
  batch_size: 100
  shuffle: true
  stream: null
preset: auto
time_limit: null
init: null
model:
  layers:
  - type: hidden
    units: 4
    activation: relu
    dropout: 0.0
    l1: 0.0
    l2: 0.0
    max_norm: null
    rate_multiplier: 1.0
    frozen: false
    init: lecun
    init_scale: 1.0
  - type: regression
    loss: tweedie
    delta: 1.0
    quantile: 0.5
    power: 1.3
    standardize: true
    refit_bias: null
    l1: 0.0
    l2: 0.0
    max_norm: null
    rate_multiplier: 1.0
    frozen: false
    init: lecun
    init_scale: 1.0
output: null
monotone:
  age: decreasing
threshold: null
optimizer:
  type: muon
  learning_rate: 0.02
  momentum: 0.95
  weight_decay: 0.01
  betas: [0.9, 0.999]
  eps: 1.0e-08
  clip_norm: null
training:
  epochs: 3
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
  average: 0.5
ensemble: null
cross_validation: null
search: null
portfolio: null
cluster: null
