# @package _global_
# Infinite contexts: the model's own error, and the sampling error of n tokens.
#   scripts/run +exp=mean_field
defaults:
  - override /study: mean_field

name: mean_field
error_figures: false

eval:
  sizes: [32]

hydra:
  sweeper:
    params:
      masked: false,true
      model.depth: ${per_budget:1,4,'4,16'}
      seed: ${per_budget:0,'0,1,2','0,1,2,3,4'}
