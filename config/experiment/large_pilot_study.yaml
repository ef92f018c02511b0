# @package _global_
# The prespecified pilot on a larger target: `draftgate run go_no_go experiment=large_pilot_study`.
# It is the eagle arm of pilot=full, on school maths questions, whose answers have little to copy.
# It reads two files from the working folder. Of GSM8K's training questions, questions.jsonl has
# the first 400 and teacher.jsonl the next 2,600.
# Most models have no small sibling, so none drafts here. A second verdict, on the same head, adds
#   drafters.auto_assistant.model=HuggingFaceTB/SmolLM2-135M-Instruct
defaults:
  - override /pilot: full

study:
  id: DG-007
  experiment: large_pilot_study

target:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  dtype: bfloat16

workload:
  path: questions.jsonl
  rights: GSM8K (Cobbe et al., 2021), MIT
  train_documents: 24
  tune_documents: 12
  test_documents: 32

decoding:
  max_new_tokens: 128
  temperature: 0.0
  from_log: []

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
  teacher:
    path: teacher.jsonl
    rights: GSM8K (Cobbe et al., 2021), MIT
  bases: [eagle]
  curves: [eagle]
  merged: [eagle]
  prompts: 32
