# @package _global_
# How low does the worst error over all contexts and queries go?
# Theorem 2 in the sup norm: how far the error over all of Ω falls with depth.
# Command: scripts/run +exp=precision
# Time:    28 CPU-minutes.
# Result:  the worst error on standardize is about 1e-4 or less. On cdf it falls at each depth, to
#          6e-3 at depth 8.
#          See docs/results.md#precision.
defaults:
  - override /study: precision

name: precision
masked: true
queries: domain
x64: true  # The rounding of float32 would hide every error below 1e-5.
error_figures: false

train:
  steps: 1500

refine:
  steps: 7000
  grow_from: 4
  domain_below: 0.02  # The worst error is what counts here, and cdf stays above the default.

eval:
  sizes: [32]

hydra:
  sweeper:
    params:
      target: standardize,cdf
      model.depth: 2,3,4,8
      refine: none,gauss_newton  # In this order, a refinement starts from the finished run.
      seed: ${budget.seeds}

smoke:
  train:
    steps: 20
  refine:
    steps: 20
  hydra:
    sweeper:
      params:
        target: standardize
        model.depth: 1

paper:
  train:
    steps: 100000
  refine:
    steps: 200000
  hydra:
    sweeper:
      params:
        model.depth: 1,2,3,4,6,8,12,16
