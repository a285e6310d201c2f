# @package _global_
# Minutes on a laptop.
budget:
  name: default
  depths: 1,2,4,8
  seeds: 0,1,2
  long_depths: 8
  long_sizes: [32, 1024, 32768, 1048576]
  long_contexts: 4
train:
  steps: 5000
  batch_size: 32
eval:
  sizes: [4, 8, 32, 128, 1024, 4096]
  contexts: 256
  tokens: 1048576
  max_queries: 128
  w2_contexts: 128
