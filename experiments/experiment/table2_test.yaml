# @package _global_
# CU-Mamba's Table II: score checkpoint=RUN on all four deblurring sets.
defaults:
  - override /model: cu_mamba
  - override /data: gopro

mode: test

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: gopro,hide,realblur_j,realblur_r
