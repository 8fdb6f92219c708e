# @package _global_
# Leaves move one by one, so the field must be finer than for a scene.
model:
  strides: [8, 4, 2]
  width: 32
  smoothing: 0

data:
  augment: true
