# The published 9x9 shape, trained so briefly that it shows the cache's cost and not its quality.
defaults: [smoke, _self_]

recipe:
  size: 9
  levels: [1, 2, 4, 6, 9, 13, 18, 26, 37, 50, 67, 81]
  pool_boards: 100
  validation_boards: 4
  codec: {width: 256, heads: 8, batch: 8, steps: 100, learning_rate: 1.0e-3, evaluate_every: 100}
  generator:
    {width: 256, heads: 8, layers: 8, batch: 2, steps: 250, learning_rate: 6.0e-4, evaluate_every: 125}

test_boards: 16
