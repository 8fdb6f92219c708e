# @package _global_
# `make demo-registration`: the paper's two stages, small, on synthetic plants.
defaults:
  - override /model: mambareg_small
  - override /data: synthetic_plants

teacher: # Eq. 4 alone leaves next to nothing in MI, so these two terms are added
  max_steps: 400
  task:
    agreement_weight: 1.0
    md_weight: 0.1
  optimizer:
    lr: 1.0e-2

trainer:
  max_steps: 1200
  val_check_interval: 300
