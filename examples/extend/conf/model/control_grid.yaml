# @package _global_
defaults:
  - mambareg_small

model:
  head:
    _target_: my_head.ControlGridHead
    _partial_: true
    width: 32

task:
  losses:
    total_variation:
      loss: {_target_: my_head.total_variation, _partial_: true}
      inputs: [field]
      weight: 0.1
  scores:
    largest_shift:
      score: {_target_: my_head.largest_shift, _partial_: true}
      inputs: [field]
