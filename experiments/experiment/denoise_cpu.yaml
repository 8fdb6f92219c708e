# @package _global_
# Synthetic Gaussian noise, within an hour on one core. Add data.test_root=CBSD68 to test on that.
defaults:
  - override /model: cu_mamba_small
  - override /data: photos

model:
  depths: [1, 2, 2]
  head_start: random # edges helps with faint noise, and not with this

data:
  polyu: true
  crop: 48 # a network that knows only tiny crops does worse on whole images
  batch_size: 6
  val_crop: 256

optimizer:
  lr: 6.0e-3

trainer:
  max_steps: 7500
  val_check_interval: 750
