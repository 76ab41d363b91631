name: blend
seed: 0
data:
  dataset: null
  fallback: null
  parts: [train, validation, test]
  one_hot: false
  train: /tmp/tmprilic726/rows.csv
  validation: null
  test: null
  split: stratified
  target: sold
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
  drop: [claims, price, note]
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
  - type: softmax
    label_smoothing: 0.0
    classes: null
    class_weights: null
    refit_bias: true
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
threshold: f1
optimizer:
  type: adamw
  learning_rate: 0.05
  betas: [0.9, 0.999]
  eps: 1.0e-08
  weight_decay: 0.01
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
portfolio:
  folds: 2
  candidates:
  - trunk: null
    optimizer: null
    epoch_multiplier: 1.0
  - trunk:
    - type: maxout
      units: 3
      pieces: 2
      dropout: 0.0
      l1: 0.0
      l2: 0.0
      max_norm: null
      rate_multiplier: 1.0
      frozen: false
      init: lecun
      init_scale: 1.0
    optimizer: null
    epoch_multiplier: 1.0
cluster: null
