# @package _global_
defaults:
  - mambareg_plus_msu_pid

data:
  size: 64
