# 4x4 Sudoku, briefly trained. The other files here are changes to this one.
checkpoint:
  path: null  # Your model.safetensors. null: train one from the recipe.
device: cpu

recipe:
  size: 4  # 4, 6 or 9
  levels: [1, 4, 16]
  pool_boards: 500  # Boards count for each difficulty. Training draws symmetries of these.
  validation_boards: 200
  precision: float32  # Of training: float32 or bfloat16. Generation is always float32.
  time_limit_s: 900  # For each of the two parts. It only aborts.
  codec:
    width: 32
    heads: 2
    layers: 1
    batch: 64
    steps: 300
    learning_rate: 3.0e-3
    evaluate_every: 300  # Steps. Each evaluation saves a state to resume from.
  generator:
    width: 64
    heads: 4
    layers: 3
    batch: 32
    steps: 1500
    learning_rate: 3.0e-3
    evaluate_every: 250

timing:
  batches: [1, 16, 64]
  warmups: 3
  repetitions: 30

test_boards: 2000
