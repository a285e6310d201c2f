# @package _global_
# The theorems' sup norm: the worst context and query that a search finds, and training against it.
#   scripts/run +exp=worst_case
defaults:
  - override /study: worst_case

name: worst_case
queries: domain
error_figures: false

study:
  starts: ${per_budget:8,128,1024}
  steps: ${per_budget:20,600,2000}

eval:
  sizes: [32]

hydra:
  sweeper:
    params:
      masked: false,true
      model.depth: ${per_budget:1,8,'2,4,8,16'}
      train.adversarial: false,true
      seed: ${per_budget:0,0,'0,1,2'}
