# @package _global_
# MambaReg's Table 1, on the paper's split.
defaults:
  - override /model: mambareg
  - override /data: msu_pid

data:
  paper_split: true
