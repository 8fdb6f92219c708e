# @package _global_
# A small CU-Mamba learns to undo slight synthetic motion blur in the bundled photos.
defaults:
  - override /model: cu_mamba_small
  - override /data: photos

data:
  degradation: blur
  blur_length: 5

task:
  fourier_weight: 0.1

trainer:
  max_steps: 1500
  val_check_interval: 500
