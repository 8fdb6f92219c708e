# @package _global_
# The same for a camera's developed colour photos, whose noise is correlated between neighbours.
defaults:
  - self_denoise_cpu

model:
  scans: 2
  linear_path: false
  smoothing: 0.0

data:
  channels: 3
  batch_size: 8

task:
  radius: 2
  equalise: false
  epsilon: 0.03 # nearer the median, which the tone curve and clipping do not shift

optimizer:
  lr: 4.0e-3

trainer:
  max_steps: 1500
  val_check_interval: 500
