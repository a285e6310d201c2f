# @package _global_
# This machine's TPUs, and an error if it has none.
accelerator: tpu
cluster:
  name: local
