defaults:
  - smoke

prompts: 9
draws: 20000
