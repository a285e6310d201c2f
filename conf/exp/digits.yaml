# @package _global_
# Real contexts: whitening handwritten digits, each a cloud of pixels weighted by its ink.
#   scripts/run +exp=digits
defaults:
  - override /target: whiten
  - override /data: digits

name: digits
masked: false
baselines: [mlp, deepsets]

hydra:
  sweeper:
    params:
      model.depth: ${budget.depths}
      seed: ${budget.seeds}
