# @package _global_
# Hours on an accelerator.
budget:
  name: paper
  depths: 1,2,4,8,16
  seeds: 0,1,2,3,4
  long_depths: 2,8
  long_sizes: [32, 256, 2048, 16384, 131072, 1048576]
  long_contexts: 64
train:
  steps: 100000
  batch_size: 256
eval:
  sizes: [2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096]
  contexts: 4096
  tokens: 16777216
  max_queries: 1024
  w2_contexts: 512
