# In Hebel's syntax: 784-2000-2000-2000-500-500-10 with ReLUs, dropout and Hebel's Nesterov rule.
run_conf:
  iterations: 100
optimizer: !obj:hebel.optimizers.SGD {
  model: !obj:hebel.models.NeuralNet {
    n_in: 784, n_out: 10, layers: [2000, 2000, 2000, 500, 500],
    activation_function: relu, input_dropout: 0.2, dropout: 0.5
  },
  parameter_updater: !import hebel.parameter_updaters.NesterovMomentumUpdate,
  learning_rate_schedule: !obj:hebel.schedulers.exponential_scheduler { init_value: 2., decay: .995 },
  momentum_schedule: !obj:hebel.schedulers.linear_scheduler_up {
    init_value: .1, target_value: .99, duration: 200
  },
  train_data: !obj:hebel.data_providers.MNISTDataProvider { array: train, batch_size: 100 },
  validation_data: !obj:hebel.data_providers.MNISTDataProvider { array: val }
}
test_dataset:
  test_data: !obj:hebel.data_providers.MNISTDataProvider { array: test }
