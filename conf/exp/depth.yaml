# @package _global_
# How deep must it be for a given error, with a bound over all contexts?
# How deep for a given error: compiled models with a bound over all contexts, beside trained ones.
# Command: scripts/run +exp=depth
# Time:    35 CPU-minutes.
# Result:  the certified error falls exponentially with the depth for an analytic kernel, and as a
#          power for one of finite smoothness.
#          See docs/depth.md#the-result.
defaults:
  - override /refine: auto
  - override /study: depth

name: depth
masked: true
queries: domain
x64: true  # The rounding of float32 would hide every error below 1e-4.
error_figures: false

train:
  steps: 1500

refine:
  domain_below: null  # The worst error is what counts here.

eval:
  sizes: [32]

hydra:
  sweeper:
    params:
      case: compiled_1d,compiled_2d,trained_1d,trained_2d

cases:
  compiled_1d:
    target: cdf,matern
    model.depth: 2,4,8,12,16,20
    model.mlp_dim: 32,64
    train.init: compiled
    refine: none
    seed: 0  # Nothing in them is random.
  compiled_2d:
    target: density
    data.dim: 2
    model.depth: 4,8,16,32,48
    model.mlp_dim: 128,512
    train.init: compiled
    refine: none
    seed: 0
  trained_1d:
    target: cdf,matern
    model.depth: 2,4,8,16
    seed: ${budget.seeds}
  trained_2d:
    target: density
    data.dim: 2
    model.depth: 2,4,8,16
    seed: ${budget.seeds}

smoke:
  budget:
    seeds: 0
  train:
    steps: 20
  hydra:
    sweeper:
      params:
        case: compiled_1d,trained_1d
  cases:
    compiled_1d:
      target: cdf
      model.depth: 1,2,3
      model.mlp_dim: 32
    trained_1d:
      target: cdf
      model.depth: 1

paper:
  train:
    steps: 100000
