# 4x4 Sudoku, trained for longer.
defaults: [smoke, _self_]

recipe:
  generator: {steps: 3000, evaluate_every: 500}
