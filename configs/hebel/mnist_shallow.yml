# In Hebel's syntax: 784-2000-10 with sigmoid units, dropout and momentum.
run_conf:
  iterations: 50
optimizer: !obj:hebel.optimizers.SGD {
  model: !obj:hebel.models.NeuralNet {
    n_in: 784, n_out: 10, layers: [2000], activation_function: sigmoid, dropout: 0.5
  },
  parameter_updater: !import hebel.parameter_updaters.MomentumUpdate,
  learning_rate_schedule: !obj:hebel.schedulers.exponential_scheduler { init_value: 30., decay: .995 },
  momentum_schedule: !obj:hebel.schedulers.linear_scheduler_up {
    init_value: .5, target_value: .9, duration: 10
  },
  train_data: !obj:hebel.data_providers.MNISTDataProvider { array: train, batch_size: 100 },
  validation_data: !obj:hebel.data_providers.MNISTDataProvider { array: val }
}
test_dataset:
  test_data: !obj:hebel.data_providers.MNISTDataProvider { array: test }
