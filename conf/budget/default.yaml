# @package _global_
# Minutes on a laptop.
budget:
  depths: 1,2,4,8
  seeds: 0,1,2
train:
  steps: 5000
  batch_size: 32
eval:
  sizes: [4, 8, 32, 128, 1024, 4096]
  contexts: 1024
  tokens: 131072
  max_queries: 256
  w2_contexts: 128
