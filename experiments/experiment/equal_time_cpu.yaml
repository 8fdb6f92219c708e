# @package _global_
# The setting in which small networks are compared at equal training time. Each brings its own recipe.
# experiments/results/baselines/run.sh gives the photos, and each network's number of steps.
defaults:
  - override /model: cu_mamba_plus
  - override /data: photos

data:
  degradation: camera
  val_crop: 128

task: # one loss for all, which weighs faint noise like strong
  charbonnier_weight: 0.0
  psnr_weight: 1.0
  epsilon: 0.008

optimizer:
  momentum: 0.9

trainer:
  max_steps: 400
  val_check_interval: 100000 # only after the last step
