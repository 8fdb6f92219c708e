# @package _global_
# The paper's network and losses, with small extractors and a recipe of minutes on a CPU.
defaults:
  - mambareg

model:
  code_channels: 8
  blocks: 1
  state_size: 8

data:
  size: 64

optimizer:
  _target_: ssmlab.training.Muon # Adam needs several times the steps to leave the identity
  lr: 4.0e-3
  weight_decay: 0.05

schedule:
  warmup_steps: 50

teacher:
  max_steps: 150
  optimizer:
    lr: 1.0e-3

trainer:
  max_steps: 2500
  val_check_interval: 500
  gradient_clip_val: 1.0
