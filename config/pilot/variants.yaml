# Every variant, at the smoke test's size.
defaults:
  - smoke

variants:
  ncm_block_size: {base: ncm, block_size: 2}
  ncm_level_budget: {base: ncm, level_budget: 3}
  ncm_on_policy: {base: ncm, histories: on_policy}
  ncm_features: {base: ncm, target_features: true}
  head_pre_norm: {base: head, features: pre_norm}
  head_tau: {base: head, tau: 0.0}
  head_leaf_fill: {base: head, shape: leaf_fill}
