# @package _global_
# Every host of a TPU pod runs the same command. JAX asks Google's metadata service for the others.
accelerator: tpu
cluster:
  name: local
  coordinator: auto
