# @package _global_
# Whether a model meets the sufficient conditions for universality. Seconds; nothing is trained.
#   scripts/run +exp=check model=longformer model.global_tokens=1
defaults:
  - override /target: center
  - override /data: sequences
  - override /model: softmax
  - override /study: check

name: check
error_figures: false

train:
  tokens: 8
