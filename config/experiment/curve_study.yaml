# @package _global_
# The prespecified test of the learning curve: `draftgate run go_no_go experiment=curve_study`.
# It is a pilot of the default size. Its forecasts are then held to runs that add
#   pilot.teacher.shards=12 pilot.budget.steps=240
#   pilot.teacher.shards=48 pilot.budget.steps=960
# The same three follow with pilot.bases=[head] pilot.curves=[head] pilot.merged=[head].
study:
  id: DG-006
  experiment: curve_study

workload:
  tune_documents: 8
  test_documents: 16

drafters:
  lookup: null
  suffix: null
  ngram: null
  recycling: null
  auto: null

timing:
  documents: 4
  subsample: 2
  generate_subsample: 1

decision:
  max_minutes: 0
  clients: null

pilot:
  plan:
    max_minutes: 90
    max_job_minutes: 60
    max_spend: 0.2
  teacher:
    logged: false
  budget:
    tune_positions: 1000
  bases: [eagle]
  curves: [eagle]
  merged: []  # In a tree with the free drafters, the speed would show little of what it learns.
  prompts: 48
