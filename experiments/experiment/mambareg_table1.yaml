# @package _global_
# MambaReg's Table 1, on the paper's split. Its "Baseline" is the unregistered row.
defaults:
  - override /model: mambareg
  - override /data: msu_pid

data:
  paper_split: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: inmir,mambareg
