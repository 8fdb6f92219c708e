# @package _global_
# The scans beside their controls, small, on synthetic banding: a stripe is told from the scene by following it far.
defaults:
  - override /model: cu_mamba_small
  - override /data: photos

model:
  width: 16
  ssm_start: running_mean
  last_activation: false

data:
  degradation: banding
  crop: 96 # several times the 33 pixels that the scans start out remembering
  batch_size: 1
  val_crop: 128

task:
  epsilon: 0.01

optimizer:
  momentum: 0.9

schedule:
  warmup_steps: 30

trainer:
  max_steps: 700
  val_check_interval: 700

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: residual,spatial_no_recurrence,spatial,both_no_recurrence,both
