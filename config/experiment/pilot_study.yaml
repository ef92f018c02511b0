# @package _global_
# The prespecified study of the pilot: `draftgate run go_no_go experiment=pilot_study`.
# It has the whole pilot of `full`, after a baseline that only has to choose the free drafter.
defaults:
  - full

study:
  id: DG-003
  experiment: pilot_study

verifier:
  prompts: 3

costs:
  contexts: [256, 512]
  batches: [4]

drafters:
  recycling: null
  recycling_chain: null
  recycling_leaf_fill: null
  auto:
    caps: [16]

timing:
  documents: 8
  every_cap: []
  generate_subsample: 2

decision:
  max_minutes: 0
  clients: null
