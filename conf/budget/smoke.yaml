# @package _global_
# Seconds: shows that everything runs. The errors mean little.
budget:
  name: smoke
  depths: 1,2
  seeds: 0,1
  long_depths: 1
  long_sizes: [32, 512]
  long_contexts: 2
train:
  steps: 20
  batch_size: 8
eval:
  sizes: [4, 32]
  contexts: 16
  tokens: 512
  max_queries: 32
  w2_contexts: 4
