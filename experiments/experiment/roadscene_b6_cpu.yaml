# @package _global_
# The paper's network and four losses on RoadScene, with small extractors. task.guidance_weight=0 is the control.
defaults:
  - override /model: mambareg_small
  - override /data: roadscene

model:
  state_size: 4
  codes: edges
  mi_share: 0.3
  head_start: matching

task:
  mask_borders: true

data:
  size: 128 # the paper's
  crop: [64, 96]

optimizer:
  _target_: torch.optim.Adam
  lr: 2.0e-3
  weight_decay: 0.0

teacher:
  max_steps: 200
  model:
    shared_code: true
  optimizer:
    lr: 3.0e-3

trainer:
  max_steps: 1000
  val_check_interval: 250
