# @package _global_
# The prespecified study of llama-server: its n-gram methods, and the pilot's EAGLE-3 head.
# docs/studies/README.md says how to make the three files that it reads from the working folder.
study:
  id: DG-004
  experiment: llama_study
  minutes: null

workload:
  path: spec_bench.jsonl
  rights: Spec-Bench (Xia et al., 2024). Its prompts come from other data sets, and are withheld.
  train_documents: 2
  tune_documents: 4
  test_documents: 16
  max_prompt_tokens: 2048
  overlong: refuse

decoding:
  max_new_tokens: 128
  from_log: []
  prompt_reuse: false

timing:
  documents: null  # All at one look.

decision:
  max_minutes: 0.75

server:
  dialect: llama.cpp
  ordinary:
    command: llama-server -m SmolLM2-135M-Instruct-F16.gguf -t 2
  presets: [ngram_simple, ngram_map, ngram_map4, ngram_mod, ngram_cache]
  arms:
    eagle:
      flags: --spec-type draft-eagle3 -md head.gguf --spec-draft-n-max 3
    eagle_one:
      flags: --spec-type draft-eagle3 -md head.gguf --spec-draft-n-max 1
  block: 12
  clients: []
  gate:
    draws: 200
