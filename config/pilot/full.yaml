defaults:
  - variants

plan:
  min_reconstruction: 0.95
  max_minutes: 90
  max_job_minutes: 30
  max_spend: 0.2

teacher:
  shards: 8
  prompts_per_shard: 350

budget:
  steps: 2000
  evaluations: 5
  tune_positions: 1000

ncm:
  vocab_size: 32768  # At this much data, half as many cover under 95% of the tune split.
  codec_steps: 200

curves: [head, assistant, ncm]
