defaults:
  - smoke

clients: [1, 2, 4, 8]
loads: [0.5, 0.9]
requests: 10
repeats: 5
output_tokens: [32, 64, 128]
