# @package _global_
# The prespecified study of llama-server on an agent's log, with every other setting at its default.
# It runs in a checkout. docs/studies/README.md says how to make the model's file.
study:
  id: DG-009
  experiment: agent_study

workload:
  path: data/logs/agent.jsonl
  rights: Model-written, CC0-1.0.

server:
  dialect: llama.cpp
  ordinary:
    command: llama-server -m models/granite-4.0-350m-Q8_0.gguf -c 16384 -np 4 -t 2
