# @package _global_
defaults:
  - mambareg_plus_msu_pid

data:
  crop: 96

trainer:
  max_steps: 8500
  val_check_interval: 1700
