# @package _global_
# Does a masked one approach a causal map, as Theorem 2 says?
# Theorem 2: masked theorem-size transformers on a causal map, against depth and context size.
# Command: scripts/run +exp=causal
# Time:    8 CPU-minutes.
# Result:  the error falls by over four orders of magnitude from depth 1 to depth 4, and holds on
#          longer contexts.
#          See docs/results.md#depth-with-a-mask.
defaults:
  - override /target: standardize
  - override /data: generated
  - override /refine: auto
  - override /study: worst_case

name: causal
masked: true
baselines: [mlp, deepsets, auto]

refine:
  first_order: auto
  grow_from: 4  # A deeper model is harder to train from a random start.

hydra:
  sweeper:
    params:
      model.depth: ${budget.depths}
      seed: ${budget.seeds}
