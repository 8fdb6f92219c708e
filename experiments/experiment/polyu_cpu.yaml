# @package _global_
# Real camera noise, within 20 minutes on 2 cores.
defaults:
  - override /model: cu_mamba_small
  - override /data: polyu

optimizer:
  lr: 2.0e-3

trainer:
  max_steps: 2500
  val_check_interval: 500
