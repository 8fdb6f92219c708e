# @package _global_
# What each part of mambareg_plus adds, in short runs on RoadScene.
defaults:
  - override /model: mambareg_plus
  - override /data: roadscene

model: # every part, for the rows to take away
  extractors: true
  head_mamba: bi

teacher:
  max_steps: 100

trainer:
  max_steps: 400
  val_check_interval: 400

test:
  refine: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: plus,plus_neither,plus_no_extractors,plus_no_mamba,plus_no_recurrence,plus_mamba_extractors,plus_one_level,plus_no_velocity,plus_no_field_loss
