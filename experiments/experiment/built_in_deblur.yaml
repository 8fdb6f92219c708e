# @package _global_
# The restoration network of the built-in `deblur` method. docs/deblurring.md has the whole command.
# The shipped weights trained with trainer.precision=bf16-mixed trainer.matmul_precision=high trainer.cuda_graphs=true,
# and are stored as float16. Their rate fell by the clock while the steps grew quicker, so a rerun will differ a little.
defaults:
  - override /model: deblur_net
  - override /data: moving_scenes

name: deblur
