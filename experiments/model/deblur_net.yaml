# @package _global_
# The network of the built-in `deblur` method. It trains on data=moving_scenes.
model:
  _target_: ssmlab.models.DeblurNet
  block: plus
  widths: [48, 64, 96, 96]
  depths: [2, 3, 2, 2]
  scans: 2
  recurrence: true

task:
  _target_: ssmlab.tasks.SceneDeblurring
  crop: 160
  crops: 48
  kept: 3000
  psnr_weight: 1.0
  fourier_weight: 0.3
  blur_weight: 2.0
  epsilon: 0.01

optimizer:
  _target_: ssmlab.training.Muon
  lr: 4.0e-3
  weight_decay: 0.05

schedule:
  _target_: ssmlab.training.Schedule
  shape: polynomial
  warmup_steps: 100

trainer:
  max_steps: 4873
  val_check_interval: 100000 # only at the end
  micro_batch: 64 # more than a step's new scenes, so that a step is never split
  gradient_clip_val: 1.0
