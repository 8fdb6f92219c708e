# @package _global_
# Leaves move one by one, so the field must be finer than for a scene.
model:
  strides: [8, 4, 2]
  smoothing: 0

teacher:
  max_steps: 400
  task:
    agreement_weight: 1.0
    md_weight: 0.1

data:
  augment: true
