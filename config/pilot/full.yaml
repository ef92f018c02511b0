defaults:
  - variants

plan:
  min_reconstruction: 0.95
  max_minutes: 90
  max_job_minutes: 30
  max_spend: 0.2

teacher:
  prompts_per_shard: 128
  max_new_tokens: 128

budget:
  steps: 200
  evaluations: 3
  tune_positions: 500

ncm:
  vocab_size: 32768  # Half as many cover under 95% of the tune split.
  codec_steps: 60

curves: [head, assistant]
prompts: 48
