# @package _global_
# Real camera noise, within 10 minutes on one core.
defaults:
  - override /model: cu_mamba_small
  - override /data: polyu

data:
  crop: 48
  batch_size: 6
  val_crop: 256

task:
  epsilon: 0.01 # about the error that is left

optimizer:
  lr: 4.0e-3

trainer:
  max_steps: 1500
  val_check_interval: 500
