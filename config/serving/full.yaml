defaults:
  - smoke

clients: [1, 2, 4, 8, 16]
loads: [0.25, 0.5, 0.75, 0.9]
requests: 48
repeats: 6
output_tokens: [32, 64, 128]
max_batch: 16
