# @package _global_
# Table IV's rows, small, on synthetic noise in the bundled photos.
defaults:
  - override /model: cu_mamba_small
  - override /data: photos

optimizer:
  lr: 1.0e-2
  momentum: 0.85 # every row learns faster with it

trainer:
  max_steps: 1000
  val_check_interval: 1000

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: residual,spatial,channel,both,both_no_recurrence
