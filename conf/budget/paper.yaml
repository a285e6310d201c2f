# @package _global_
# Hours on an accelerator.
budget:
  depths: 1,2,4,8,16
  seeds: 0,1,2,3,4
train:
  steps: 100000
  batch_size: 256
eval:
  sizes: [2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096]
  contexts: 8192
  tokens: 2097152
  max_queries: 1024
  w2_contexts: 512
