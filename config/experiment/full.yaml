# @package _global_
# The prespecified study. config/declared/ has these settings and all that they inherit:
# a run of this experiment with any other is labelled a departure.
defaults:
  - override /pilot: full
  - override /stochastic: full
  - override /serving: full
  - override /prefix_cache: full

study:
  id: DG-002
  experiment: full

workload:
  train_documents: 16
  tune_documents: 12
  test_documents: 64

decoding:
  max_new_tokens: 128

verifier:
  prompts: 9
  max_new_tokens: 64

costs:
  contexts: [256, 512, 2048]
  batches: [4, 16]
  repeats: 7

drafters:
  recycling_chain:  # These two are `recycling` in other shapes, at equal rows.
    _target_: draftgate.drafters.recycling.TokenRecycling
    shape: chain
    caps: [8]
  recycling_leaf_fill:
    _target_: draftgate.drafters.recycling.TokenRecycling
    shape: leaf_fill
    tau: 0.3  # Ends the chain early, which leaves rows for the leaves.
    caps: [8]

timing:
  documents: null  # All at one look: this study is to give figures, and not only verdicts.
  subsample: 12
  repeats: 2
  every_cap: [lookup, recycling, recycling_chain, recycling_leaf_fill]
  generate_subsample: 8
  warmups: 1

statistics:
  confidence: 0.95
  resamples: 10000

decision:
  min_speedup: 1.05
  min_headroom: 1.25
  max_contention: 0.25
  max_minutes: 0.75
  schedules: 8
