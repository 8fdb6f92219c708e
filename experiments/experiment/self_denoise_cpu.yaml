# @package _global_
# Learn to denoise grey microscopy from the noisy images alone, in minutes on a CPU. Give data.root=FOLDER.
# To score the result, add data.target=FOLDER, and data.protocol=linear_fit if the targets are in other units.
defaults:
  - override /model: cu_mamba_plus
  - override /data: noisy

name: self-supervised CU-Mamba+

model:
  widths: [32, 48, 64]
  patch: 2
  smoothing: 1.5

data:
  channels: 1
  crop: 64
  batch_size: 12
  val_images: 12

task:
  equalise: true

optimizer:
  lr: 3.0e-3

trainer:
  max_steps: 4500
  val_check_interval: 1500
  ema_decay: 0.99
