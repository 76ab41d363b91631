name: gamma
seed: 0
data:
  dataset: null
  fallback: null
  parts: [train, validation, test]
  one_hot: false
  train: /tmp/tmprilic726/rows.csv
  validation: 0.1
  test: null
  split: stratified
  target: price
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
  drop: [sold, claims, note]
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
  - type: regression
    loss: gamma
    delta: 1.0
    quantile: 0.5
    power: 1.5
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
monotone: null
threshold: null
optimizer:
  type: sgd
  learning_rate: 0.01
  momentum: 0.0
  nesterov: false
  weight_decay: 0.0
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
  average: null
ensemble: null
cross_validation: null
search: null
portfolio: null
cluster: null
