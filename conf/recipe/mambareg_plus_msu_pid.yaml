# @package _global_
# Leaves grow, move one by one and cover each other. So the field is fine and may tear, and tracking tells them apart.
model:
  correction: direct
  strides: [16, 8, 4, 2]
  width: 48
  integration_steps: 0

task:
  similarity_weight: 50
  smoothness_weight: 0.3
  tracking_weight: 2
  roi_only: true

optimizer:
  _target_: ssmlab.training.Muon
  lr: 3.0e-3
  weight_decay: 0.05

teacher:
  max_steps: 400
  task:
    agreement_weight: 1.0
    md_weight: 0.1

data:
  augment: true
  track: true

test:
  refine: false
