# @package _global_
# The prespecified study. Its sizes and thresholds were fixed before any result: a change to them
# is another study, and needs another id.
defaults:
  - override /pilot: full
  - override /stochastic: full
  - override /serving: full
  - override /prefix_cache: full

study:
  id: DG-001
  experiment: full
  smoke: false

workload:
  train_documents: 16
  tune_documents: 16
  test_documents: 32

decoding:
  max_new_tokens: 128

verifier:
  prompts: 9
  max_new_tokens: 64

costs:
  contexts: [256, 512, 1024, 4000]
  batches: [2, 4, 8, 16]
  repeats: 15

drafters:
  recycling:
    caps: [4, 8]
  recycling_chain:  # These two are `recycling` in other shapes, at equal rows.
    _target_: draftgate.drafters.recycling.TokenRecycling
    shape: chain
    caps: [8]
  recycling_leaf_fill:
    _target_: draftgate.drafters.recycling.TokenRecycling
    shape: leaf_fill
    tau: 0.3  # Ends the chain early, which leaves rows for the leaves.
    caps: [8]
  auto:
    caps: [4, 8, 16]

timing:
  repeats: 3
  generate_repeats: 3
  warmups: 2
  finalists: null
  every_cap: [lookup, recycling]

statistics:
  confidence: 0.95
  resamples: 10000

decision:
  min_speedup: 1.05
  min_headroom: 1.25
  max_contention: 0.25
