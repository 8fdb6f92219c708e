# @package _global_
# `make demo-registration`: both stages, on synthetic plants.
defaults:
  - override /model: mambareg_plus
  - override /data: synthetic_plants

model:
  extractors: true
  head_mamba: bi

trainer:
  max_steps: 800
  val_check_interval: 200
