# @package _global_
# Theorem 2: masked theorem-size transformers on a causal map, against depth and context size.
#   scripts/run +exp=causal
defaults:
  - override /target: standardize
  - override /data: generated
  - override /study: worst_case

name: causal
masked: true
baselines: [mlp, deepsets]

hydra:
  sweeper:
    params:
      model.depth: ${budget.depths}
      seed: ${budget.seeds}
