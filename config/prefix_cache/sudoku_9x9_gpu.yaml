# NOT RUN: the published 9x9 shape with a training budget for a GPU. What it solves is unknown.
defaults: [sudoku_9x9, _self_]

device: cuda

recipe:
  pool_boards: 20000
  validation_boards: 500
  precision: bfloat16
  time_limit_s: 86400
  codec: {batch: 256, steps: 5000, learning_rate: 6.0e-4, evaluate_every: 1000}
  generator: {batch: 256, steps: 62500, evaluate_every: 2500}

test_boards: 2000
