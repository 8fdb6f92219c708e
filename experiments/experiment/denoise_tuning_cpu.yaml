# @package _global_
# The one-minute run from which the tuning changes a setting at a time. It is judged on validation images alone.
defaults:
  - override /model: cu_mamba_small
  - override /data: photos

model:
  width: 16
  depths: [1, 1, 1]
  window: 4
  state_size: 4
  expand: 2
  channel_start: random
  head_start: random

data:
  polyu: true
  crop: 32
  batch_size: 8
  val_crop: 256

task:
  epsilon: 0.1

optimizer:
  _target_: ssmlab.training.muon.Muon
  lr: 8.0e-3
  weight_decay: 0.02

schedule:
  shape: cosine
  warmup_steps: 50

trainer:
  max_steps: 500
  val_check_interval: 500

hydra:
  callbacks:
    report:
      split: val
