defaults:
  - smoke

clients: [1, 4, 8]
requests: 16
repeats: 4
output_tokens: [32, 64, 128]
