# @package _global_
# This machine's GPUs, and an error if it has none.
accelerator: gpu
cluster:
  name: local
