plan:  # Frozen in the evidence before anything is trained.
  hypothesis: A small drafter trained on the target's own outputs beats the best free one.
  min_gain: 1.1  # The least useful speed-up over the best free drafter, on whole requests.
  max_scale: 1024  # The most that you would train, in times this pilot's data and steps.
  steep_rise: 0.02  # First-draft acceptance gained by a doubling of data that counts as learning.
  min_reconstruction: 0.9  # Of held-out tokens, or the NCM arms are skipped.
  max_minutes: 15  # For teacher data and training together.
  max_job_minutes: 10  # For any one of those jobs.
  price_per_hour: 0.1  # Of this machine, in your currency.
  max_spend: 0.1  # At that price.

teacher:
  shards: 3  # At least three. More keep the earlier ones.
  prompts_per_shard: 40
  max_new_tokens: 96  # Of each answer.
  path: null  # Your own material. null: the workload's train prompts, then built ones.
  holds: prompts  # or documents: records with a `text`.
  rights: null  # The terms of that material, kept in the evidence.
  logged: null  # Read the log's answers. null: those of a server's model, if they are like its own.
  logged_field: null  # The field of that file, or the workload's, whose responses are used as is.
  layers: null  # The three whose inputs an EAGLE-3 head reads. null: 2, L // 2 and L - 3 of L.

budget:  # Each arm takes its `share` of the shards and of these steps.
  steps: 60
  streams: 8  # Answers in one step.
  positions: 64  # Of each answer, in one step.
  evaluations: 4  # On the tune split, where the best checkpoint is chosen.
  tune_positions: 300
  precision: auto  # bfloat16 on a processor with instructions for it, else float32.

# `caps`, `tau` and `shape` change how a drafter is used, not how it is trained.
bases: [eagle, head, assistant, ncm]  # A server study trains eagle alone, with a curve.

eagle:
  share: 1.0
  learning_rate: 4.0e-4
  vocab_size: 16384
  caps: [4]
  tau: 0.3
  shape: tree

head:
  share: 1.0
  learning_rate: 2.0e-3
  vocab_size: 4096
  features: post_norm
  caps: [4]
  tau: 0.6  # Leaf fill has rows to fill only where the gate ends a chain early.
  shape: chain

assistant:
  share: 1.0
  learning_rate: 4.0e-3
  vocab_size: 4096
  caps: [2]
  tau: 0.0
  shape: chain

ncm:
  share: 1.0
  learning_rate: 8.0e-3
  vocab_size: 16384
  codec_steps: 40
  block_size: 4
  level_budget: 2
  histories: teacher_forced
  target_features: false
  caps: [4]
  tau: 0.0
  shape: chain

variants: {}  # NAME: {base: head, features: pre_norm}. Each changes exactly one setting.
merged: [eagle, head]  # Arms that are also tried in one tree with the free drafters.
curves: [head]  # Bases that are also trained on less data.
prompts: 12  # Of the tune split for screening, and of the test split for timing. null: all.
finalists: 1  # Arms that are timed on all of those. The other bases' best get timing.subsample.
repeats: 1  # On that subsample.
