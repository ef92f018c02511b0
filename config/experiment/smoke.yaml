# @package _global_
# The default: config.yaml as it stands.
