defaults:
  - smoke

prompts: 1
draws: 100
