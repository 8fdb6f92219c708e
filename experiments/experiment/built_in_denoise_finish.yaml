# @package _global_
# The second stage of the built-in `denoise` model. White noise is mostly learnt by now, so more of the crops show what
# needs the finest judgement: a camera's faint noise, on surfaces with and without a texture of their own.
defaults:
  - built_in_denoise

seed: 1 # other crops than the first stage had

data:
  degradation: # the other chains keep their shares
    noise: 21
    texture+noise: 8
    zoom+dim+camera: 10
    texture+zoom+dim+camera: 1
    zoom+camera+reduction+jpeg: 16
    texture+zoom+camera+reduction+jpeg: 6
    texture+camera+reduction+jpeg: 2
    graphics+zoom+camera+reduction+jpeg: 2
    jpeg: 1
    texture+jpeg: 1
    texture+clip+grey: 3

optimizer:
  lr: 9.0e-4

schedule:
  warmup_steps: 20
  decay_steps: null

trainer:
  max_steps: 6500
