# @package _global_
# Theorem 1: theorem-size transformers on an in-context map, against depth and context size.
#   scripts/run +exp=unmasked
defaults:
  - override /target: standardize
  - override /data: generated
  - override /study: worst_case

name: unmasked
masked: false
baselines: [mlp, deepsets]

hydra:
  sweeper:
    params:
      model.depth: ${budget.depths}
      seed: ${budget.seeds}
