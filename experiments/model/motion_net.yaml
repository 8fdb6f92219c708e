# @package _global_
# The last step of the built-in `multimodal` method. It trains on data=layered_photos.
model:
  _target_: ssmlab.models.MotionNet
  widths: [80, 64, 32]
  mamba: none # bi was measured, and gains nothing
  state_size: 16
  recurrence: true

task:
  _target_: ssmlab.tasks.layered_motion.LayeredMotion

optimizer:
  _target_: ssmlab.training.Muon
  lr: 4.0e-3
  weight_decay: 0.03
  fused: true

schedule:
  _target_: ssmlab.training.Schedule
  shape: polynomial
  power: 1.0
  warmup_steps: 80

trainer:
  max_steps: 2848
  val_check_interval: 100000 # only at the end
  gradient_clip_val: 1.0
  precision: bf16-mixed
