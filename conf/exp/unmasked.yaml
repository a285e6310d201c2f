# @package _global_
# Does a transformer of Theorem 1's size approach an in-context map as it gets deeper?
# Theorem 1: theorem-size transformers on an in-context map, against depth and context size.
# Command: scripts/run +exp=unmasked
# Time:    7 CPU-minutes.
# Result:  two layers are enough, and beat both baselines.
#          See docs/results.md#depth-without-a-mask.
defaults:
  - override /target: standardize
  - override /data: generated
  - override /refine: auto
  - override /study: worst_case

name: unmasked
masked: false
baselines: [mlp, deepsets, auto]

refine:
  first_order: auto
  grow_from: 4  # A deeper model is harder to train from a random start.

hydra:
  sweeper:
    params:
      model.depth: ${budget.depths}
      seed: ${budget.seeds}
