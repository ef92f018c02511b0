# @package _global_
# A run that changes no setting: config.yaml as it stands, on the shipped prompts.
study:
  id: smoke
  experiment: smoke
  smoke: true
