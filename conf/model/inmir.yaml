# @package _global_
# InMIR, with its authors' size, loss and learning rates. docs/baselines.md lists the departures.
defaults:
  - mambareg
  - /row/inmir

optimizer:
  lr: 1.0e-3

teacher:
  optimizer:
    lr: 1.0e-4
