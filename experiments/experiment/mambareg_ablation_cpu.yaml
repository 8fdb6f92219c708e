# @package _global_
# Table 2's rows, small, on real plants with a synthetic infrared.
defaults:
  - override /model: mambareg_small
  - override /data: komatsuna

data:
  batch_size: 8
  val_images: 8
  test_pairs: 100

trainer:
  max_steps: 700
  val_check_interval: 700

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: b1,b2,b3,b4,b5,b6,b6_no_recurrence
