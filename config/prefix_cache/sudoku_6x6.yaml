# 6x6 Sudoku, in a few minutes of training on two cores.
defaults: [smoke, _self_]

recipe:
  size: 6
  levels: [1, 4, 12, 36]
  validation_boards: 100
  generator: {layers: 4, steps: 1500, evaluate_every: 300}

test_boards: 500
