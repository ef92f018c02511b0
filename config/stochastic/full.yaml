defaults:
  - smoke

draws: 20000
