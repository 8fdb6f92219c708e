# @package _global_
# The restoration network of the built-in `deblur` method. docs/deblurring.md has the whole command.
# The shipped weights trained with trainer.precision=bf16-mixed, and are stored as float16.
defaults:
  - override /model: deblur_net
  - override /data: moving_scenes

name: deblur
