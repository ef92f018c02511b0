# @package _global_
# The prespecified study of a larger target: `draftgate run serving_decision experiment=large_study`.
# It has only the drafters that can win, since a pass of this model is slow on two cores.
study:
  id: DG-005
  experiment: large_study

target:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct

workload:
  shipped: [edit, open]  # With much to copy, and with nothing.
  tune_documents: 6
  test_documents: 16

verifier:
  prompts: 2

costs:
  contexts: [256]

drafters:
  suffix: null
  ngram: null
  recycling: null
  auto_ngram: null
  auto:
    caps: [16]
  assistant:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    caps: [4]
  auto_assistant:
    model: HuggingFaceTB/SmolLM2-135M-Instruct

timing:
  documents: null  # All at one look.
  subsample: 2
  generate_subsample: 1

decision:
  max_minutes: 0.75
  schedules: 3
