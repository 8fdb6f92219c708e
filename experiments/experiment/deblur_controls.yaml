# @package _global_
# A short training of the built-in `deblur` method's network, to compare it with others. docs/deblurring.md has the command.
defaults:
  - override /model: deblur_net
  - override /data: moving_scenes

data:
  batch_size: 1
  crop: 144

task:
  crop: 112
  crops: 12

trainer:
  max_steps: 700
