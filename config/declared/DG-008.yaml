# What experiment=large_pilot_study declared before it ran. This file never changes.
study: {id: DG-008, experiment: large_pilot_study, smoke: false, minutes: 15.0, minutes_given: false}
seed: 0
threads: null
subject: null
target: {engine: auto, device: cpu, dtype: bfloat16, model: HuggingFaceTB/SmolLM2-1.7B-Instruct, revision: null}
workload:
  fields: {}
  rights: null
  train_documents: 24
  tune_documents: 12
  test_documents: 32
  max_prompt_tokens: 2048
  overlong: refuse
  shipped: [open]
  encoding: null
  unreadable: skip
  template: auto
  template_arguments: {}
  date: '2026-01-01'
  by_length: true
  later_turns: 0
  path: null
decoding:
  max_new_tokens: 128
  temperature: 0.0
  top_k: null
  top_p: null
  lenience: 0.0
  from_log: []
  unset: []
  logged: null
  prompt_reuse: false
  prompt_reuse_mb: 1024
verifier: {prompts: 2, max_new_tokens: 24, max_draft: 16, allow_near_ties: null, noise_multiple: 3.0, ceiling: 2.0}
costs:
  contexts: [256]
  batches: []
  repeats: 5
drafters:
  lookup: null
  suffix: null
  ngram: null
  recycling: null
  auto: null
  auto_ngram:
    _target_: draftgate.drafters.auto.Auto
    caps: [16]
    tau: 0.0
    adaptive: true
    _files_: []
    _not_files_: []
    floor: 0
  assistant:
    _target_: draftgate.drafters.assistant.Assistant
    caps: [2, 4]
    tau: 0.0
    adaptive: false
    _files_: []
    _not_files_: []
    model: null
    revision: null
  auto_assistant:
    _target_: draftgate.drafters.auto_assistant.AutoAssistant
    caps: [16]
    tau: 0.0
    adaptive: true
    _files_: []
    _not_files_: []
    model: null
    revision: null
  eagle3:
    _target_: draftgate.drafters.eagle3.Eagle3
    caps: [4, 16]
    tau: 0.0
    adaptive: true
    _files_: []
    _not_files_: []
    model: null
    revision: null
    any_target: false
  auto_eagle3:
    _target_: draftgate.drafters.eagle3.AutoEagle3
    caps: [16]
    tau: 0.0
    adaptive: true
    _files_: []
    _not_files_: []
    model: null
    revision: null
    any_target: false
responses: {path: null, field: response}
timing:
  documents: 4
  subsample: 1
  generate_subsample: 1
  repeats: 1
  generate_repeats: 1
  warmups: 1
  finalists: 1
  every_cap: []
statistics: {confidence: 0.95, resamples: 4000}
decision:
  min_speedup: 1.05
  max_contention: 0.25
  min_headroom: 1.25
  max_minutes: 0.0
  strata_minutes: 0.75
  clients: null
  schedules: 4
  load_requests: 256
  replicas: 1
  slo: {request_p95_s: null, first_token_p95_s: null, token_gap_p95_s: null}
  price_per_hour: null
stochastic: {prompts: 4, draws: 2000, alpha: 0.001}
serving:
  arm: null
  clients: [1, 2, 4, 8]
  loads: [0.5, 0.9]
  requests: 12
  repeats: 3
  output_tokens: [32, 64]
  cancel_share: 0.1
  max_batch: 8
  max_queue: 32
  timestamps: {path: null, unit: auto, from_log: true}
prefix_cache:
  checkpoint: {path: null}
  device: cpu
  recipe:
    size: 4
    levels: [1, 4, 16]
    pool_boards: 500
    validation_boards: 200
    precision: float32
    time_limit_s: 900.0
    codec: {width: 32, heads: 2, layers: 1, batch: 64, steps: 300, learning_rate: 0.003, evaluate_every: 300}
    generator: {width: 64, heads: 4, layers: 3, batch: 32, steps: 1500, learning_rate: 0.003, evaluate_every: 250}
  timing:
    batches: [1, 16, 64]
    warmups: 3
    repetitions: 30
  test_boards: 2000
pilot:
  plan: {hypothesis: A small drafter trained on the target's own outputs beats the best free one., min_gain: 1.1,
    max_scale: 64, steep_rise: 0.02, min_reconstruction: 0.95, max_minutes: 90.0, max_job_minutes: 45.0, price_per_hour: 0.1,
    max_spend: 0.2}
  teacher: {prompts_per_shard: 152, max_new_tokens: 128, holds: prompts, rights: null, logged_field: null, logged: null,
    shards: 9, path: null, layers: null}
  budget: {steps: 640, streams: 8, positions: 80, evaluations: 3, tune_positions: 500, precision: auto}
  bases: [eagle]
  eagle:
    share: 1.0
    learning_rate: 0.0004
    vocab_size: 16384
    caps: [4]
    tau: 0.3
    shape: tree
  head:
    share: 1.0
    learning_rate: 0.002
    vocab_size: 4096
    caps: [4]
    tau: 0.6
    shape: chain
    features: post_norm
  assistant:
    share: 0.2
    learning_rate: 0.004
    vocab_size: 4096
    caps: [2]
    tau: 0.0
    shape: chain
  ncm:
    share: 0.08
    learning_rate: 0.008
    vocab_size: 32768
    caps: [4]
    tau: 0.0
    shape: chain
    codec_steps: 60
    block_size: 4
    level_budget: 2
    histories: teacher_forced
    target_features: false
  variants:
    ncm_block_size: {base: ncm, block_size: 2}
    ncm_level_budget: {base: ncm, level_budget: 3}
    ncm_on_policy: {base: ncm, histories: on_policy}
    ncm_features: {base: ncm, target_features: true}
    head_pre_norm: {base: head, features: pre_norm}
    head_tau: {base: head, tau: 0.0}
    head_leaf_fill: {base: head, shape: leaf_fill}
  merged: [eagle]
  curves: [eagle]
  prompts: 32
  finalists: 1
  repeats: 1
active_drafters: [auto_ngram]
model_commit: 31b70e2e869a7173562077fd711b654946d38674
texts: {documents.jsonl: 43efe77cc1bda84a, open.jsonl: 462650b12a390829, prompts.jsonl: a208e083e550b2e9, teacher/tasks.json: 58f455440bbf1dfc}
