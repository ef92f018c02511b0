# What experiment=sibling_study declared before it ran. This file never changes.
study: {id: DG-010, experiment: sibling_study, smoke: false, minutes: 15.0, minutes_given: false}
seed: 0
threads: null
subject: null
target: {engine: auto, device: cpu, dtype: float32, model: HuggingFaceTB/SmolLM2-135M-Instruct, revision: null}
workload:
  fields: {}
  rights: null
  train_documents: 8
  tune_documents: 5
  test_documents: null
  max_prompt_tokens: null
  overlong: skip
  shipped: [copy, edit, continue, open]
  encoding: null
  unreadable: skip
  template: auto
  template_arguments: {}
  date: '2026-01-01'
  by_length: true
  later_turns: 0
  path: null
decoding:
  max_new_tokens: 64
  temperature: 0.0
  top_k: null
  top_p: null
  lenience: 0.0
  from_log: []
  unset: []
  logged: null
  prompt_reuse: true
  prompt_reuse_mb: 1024
verifier: {prompts: 3, max_new_tokens: 24, max_draft: 16, allow_near_ties: null, noise_multiple: 3.0, ceiling: 2.0}
costs:
  contexts: [256, 512]
  batches: [4]
  repeats: 5
drafters:
  lookup:
    _target_: draftgate.drafters.lookup.PromptLookup
    caps: [2, 4, 8, 16]
    tau: 0.0
    adaptive: false
    _files_: []
    _not_files_: []
  suffix:
    _target_: draftgate.drafters.suffix.SuffixLookup
    caps: [2, 4, 8, 16]
    tau: 0.0
    adaptive: false
    _files_: []
    _not_files_: []
  ngram:
    _target_: draftgate.drafters.ngram.NgramDrafter
    caps: [2, 4, 8, 16]
    tau: 0.0
    adaptive: false
    _files_: []
    _not_files_: []
  recycling:
    _target_: draftgate.drafters.recycling.TokenRecycling
    caps: [8]
    tau: 0.0
    adaptive: false
    _files_: []
    _not_files_: []
  auto:
    _target_: draftgate.drafters.auto.Auto
    caps: [8, 16]
    tau: 0.0
    adaptive: true
    _files_: []
    _not_files_: []
    responses: null
    floor: 0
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
  documents: 8
  subsample: 8
  generate_subsample: 2
  repeats: 2
  generate_repeats: 1
  warmups: 1
  finalists: 1
  every_cap: []
statistics: {confidence: 0.95, resamples: 4000}
decision:
  min_speedup: 1.05
  max_contention: 0.25
  min_headroom: 1.25
  max_minutes: 15.0
  strata_minutes: 0.75
  clients: 4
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
    max_scale: 1024, steep_rise: 0.02, min_reconstruction: 0.9, max_minutes: 15.0, max_job_minutes: 10.0, price_per_hour: 0.1,
    max_spend: 0.1}
  teacher: {prompts_per_shard: 40, max_new_tokens: 96, holds: prompts, rights: null, logged_field: null, logged: null,
    shards: 3, path: null, layers: null}
  budget: {steps: 60, streams: 8, positions: 64, evaluations: 4, tune_positions: 300, precision: auto}
  bases: [eagle, head, assistant, ncm]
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
    share: 1.0
    learning_rate: 0.004
    vocab_size: 4096
    caps: [2]
    tau: 0.0
    shape: chain
  ncm:
    share: 1.0
    learning_rate: 0.008
    vocab_size: 16384
    caps: [4]
    tau: 0.0
    shape: chain
    codec_steps: 40
    block_size: 4
    level_budget: 2
    histories: teacher_forced
    target_features: false
  variants: {}
  merged: [eagle, head]
  curves: [head]
  prompts: 12
  finalists: 1
  repeats: 1
server:
  api_key_env: DRAFTGATE_API_KEY
  start_timeout_s: 600.0
  timeout_s: 120.0
  retries: 3
  dialect: llama.cpp
  model: null
  ordinary:
    command: llama-server -m models/SmolLM2-1.7B-Instruct-Q8_0.gguf -c 8192 -np 4 -t 2
    url: null
    flags: null
    remembers: null
    model: null
    fields: {}
  arms: {}
  presets: null
  draft_model: models/SmolLM2-135M-Instruct-Q8_0.gguf
  local_tokenizer: false
  pilot: false
  together: null
  block: null
  max_output_tokens: 8192
  warm_requests: 6
  clients: [2]
  gate: {prompts: 4, max_new_tokens: 48, noise_samples: 24, noise_multiple: 2.0, floor: 0.05, ceiling: 2.0, draws: 64,
    alpha: 0.01}
active_drafters: [auto, auto_ngram, lookup, ngram, recycling, suffix]
model_commit: 12fd25f77366fa6b3b4b768ec3050bf629380bac
texts: {documents.jsonl: 43efe77cc1bda84a, logs/agent.jsonl: db83bed0ee68e9d9, open.jsonl: 462650b12a390829, prompts.jsonl: a208e083e550b2e9,
  teacher/tasks.json: 58f455440bbf1dfc}
