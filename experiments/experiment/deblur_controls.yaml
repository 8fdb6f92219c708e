# @package _global_
# A short training of the built-in `deblur` method's network, to compare it with others. Give data.root and add
#   model.recurrence=false, for the scans' control, or
#   model.block=residual model.widths=[16] model.depths=[1,2,2,2], for the residual U-Net (or model.block=both).
defaults:
  - override /model: deblur_net
  - override /data: moving_scenes

data:
  batch_size: 1
  crop: 144
  draws: 16

task:
  crop: 112
  crops: 12

trainer:
  max_steps: 700
