defaults:
  - smoke

clients: [1, 4]
loads: [0.9]
requests: 6
repeats: 2
output_tokens: [6, 12]
max_batch: 4
