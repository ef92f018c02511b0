# @package _global_
# A random two-layer model, offline, for tests. It enters every stage whatever the timings say.
defaults:
  - override /pilot: tiny
  - override /stochastic: tiny
  - override /serving: tiny
  - override /prefix_cache: tiny

study:
  id: tiny
  experiment: tiny
  smoke: true

threads: 1

target:
  model: builtin:tiny

workload:
  shipped: [copy, edit, continue]
  train_documents: 2
  tune_documents: 2
  test_documents: 8

decoding:
  max_new_tokens: 16

verifier:
  prompts: 1
  max_new_tokens: 20

costs:
  contexts: [64, 512]
  batches: [2]
  repeats: 3

timing:
  every_cap: [lookup]

statistics:
  resamples: 200

decision:
  min_headroom: 0.0
  load_requests: 24
