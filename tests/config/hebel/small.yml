init: {random_seed: 3}
run_conf:
  iterations: 3
  validation_interval: 2
optimizer: !obj:hebel.optimizers.SGD {
  model: !obj:hebel.models.NeuralNet {
    layers: [
      !obj:hebel.layers.HiddenLayer {n_in: 784, n_units: &width 24, activation_function: relu}
    ],
    top_layer: !obj:hebel.layers.SoftmaxLayer {n_in: *width, n_out: 10}
  },
  parameter_updater: hebel.parameter_updaters.MomentumUpdate,
  learning_rate_schedule: !obj:hebel.schedulers.constant_scheduler {value: 2.},
  momentum_schedule: !obj:hebel.schedulers.constant_scheduler {value: .5},
  train_data: !obj:hebel.data_providers.MNISTDataProvider {array: train, batch_size: 200},
  validation_data: &val !obj:hebel.data_providers.MNISTDataProvider {array: val},
  progress_monitor: !obj:hebel.monitors.ProgressMonitor {
    experiment_name: small, save_model_path: old/runs, save_interval: 2
  }
}
test_dataset:
  test_data: *val
