# @package _global_
# One transformer for any number of tokens: train on 32, then evaluate on up to 2^20, masked and not.
#   scripts/run +exp=long_context
defaults:
  - override /target: standardize
  - override /data: generated

name: long_context
baselines: [mlp, deepsets]

eval:
  sizes: ${budget.long_sizes}
  contexts: ${budget.long_contexts}
  tokens: 67108864

hydra:
  sweeper:
    params:
      masked: true,false
      model.depth: ${budget.long_depths}
      seed: ${budget.seeds}
