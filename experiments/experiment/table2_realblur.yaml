# @package _global_
# Table II's RealBlur columns, trained on RealBlur itself, as the paper's figures probably were.
defaults:
  - override /model: cu_mamba
  - override /data: realblur_j

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: realblur_j,realblur_r
