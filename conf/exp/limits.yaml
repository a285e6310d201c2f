# @package _global_
# Targets outside the theorems, each with its proven floor.
#   scripts/run +exp=limits
defaults:
  - override /study: limits

name: limits
error_figures: false

train:
  steps: ${per_budget:20,1500,50000}

eval:
  sizes: [32]

hydra:
  sweeper:
    params:
      case: count,timestamp,lookahead,split
      model.depth: ${per_budget:1,'1,2,4','1,2,4,8,16'}
      seed: ${per_budget:0,'0,1','0,1,2,3,4'}

cases:
  count:
    target: count
    masked: false,true
  timestamp:
    target: timestamp
    masked: true
    append_time: false,true
  lookahead:
    target: lookahead
    masked: true
  split:
    target: split
    masked: false,true
