defaults:
  - variants

plan:
  max_scale: 64
  min_reconstruction: 0.95
  max_minutes: 90
  max_job_minutes: 30
  max_spend: 0.2

teacher:
  shards: 9
  prompts_per_shard: 152
  max_new_tokens: 128

budget:
  steps: 640
  positions: 80
  evaluations: 3
  tune_positions: 500

assistant:
  share: 0.2

ncm:
  share: 0.08
  vocab_size: 32768  # Half as many cover under 95% of the tune split.
  codec_steps: 60

curves: [eagle, head]
prompts: 48
