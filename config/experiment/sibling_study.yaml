# @package _global_
# The prespecified study of llama-server with a small draft model on offer, on the shipped prompts.
# Every other setting is at its default. docs/studies/README.md says how to make the models' files.
study:
  id: DG-010
  experiment: sibling_study

server:
  dialect: llama.cpp
  ordinary:
    command: llama-server -m models/SmolLM2-1.7B-Instruct-Q8_0.gguf -c 8192 -np 4 -t 2
  draft_model: models/SmolLM2-135M-Instruct-Q8_0.gguf
