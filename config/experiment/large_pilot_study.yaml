# @package _global_
# The prespecified pilot on a larger target: `draftgate run go_no_go experiment=large_pilot_study`.
# It is the eagle arm of pilot=full, on the shipped prompts that have little to copy. DG-005 timed
# free drafters on some of them. DG-007 was this study on GSM8K, and was withdrawn after its baseline
# and before any training, because a quarter of its output tokens were copied from their prompts.
# Most models have no small sibling, so none drafts here. A second verdict, on the same head, adds
#   drafters.auto_assistant.model=HuggingFaceTB/SmolLM2-135M-Instruct
defaults:
  - override /pilot: full

study:
  id: DG-008
  experiment: large_pilot_study

target:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  dtype: bfloat16

workload:
  shipped: [open]
  train_documents: 24
  tune_documents: 12
  test_documents: 32

decoding:
  max_new_tokens: 128

verifier:
  prompts: 2

costs:
  contexts: [256]
  batches: []

drafters:
  lookup: null
  suffix: null
  ngram: null
  recycling: null
  auto: null

timing:  # The baseline only has to choose the free drafter.
  documents: 4
  subsample: 1
  repeats: 1
  generate_subsample: 1

decision:
  max_minutes: 0
  clients: null

pilot:
  plan:
    max_job_minutes: 45
  bases: [eagle]
  curves: [eagle]
  merged: [eagle]
  prompts: 32
