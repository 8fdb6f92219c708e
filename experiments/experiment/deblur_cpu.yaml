# @package _global_
# A small CU-Mamba learns to undo slight synthetic motion blur in the bundled photos.
defaults:
  - override /model: cu_mamba_small
  - override /data: photos

data:
  degradation: blur
  blur_length: 5
  crop: 32 # many small crops show more blurs in a step
  batch_size: 12

model:
  depths: [1, 1, 1]

task:
  fourier_weight: 0.1

optimizer:
  lr: 2.0e-3

trainer:
  max_steps: 1500
  val_check_interval: 250
