# For tests: the model learns next to nothing.
defaults: [smoke, _self_]

recipe:
  pool_boards: 16
  validation_boards: 8
  codec: {width: 16, batch: 16, steps: 20, learning_rate: 1.0e-2, evaluate_every: 20}
  generator:
    {width: 16, heads: 2, layers: 2, batch: 16, steps: 20, learning_rate: 1.0e-2, evaluate_every: 10}

timing: {batches: [1, 4], warmups: 1, repetitions: 8}
test_boards: 6
