# @package _global_
# Trains in minutes on a CPU.
defaults:
  - cu_mamba

model:
  width: 16
  depths: [1, 1, 1, 1]

data:
  crop: 64
  batch_size: 4

task:
  fourier_weight: 0.0

optimizer:
  lr: 4.0e-3
  betas: [0.9, 0.99]

schedule:
  warmup_steps: 100

trainer:
  max_steps: 700
  val_check_interval: 175
  gradient_clip_val: 1.0
