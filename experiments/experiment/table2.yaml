# @package _global_
# CU-Mamba's Table II: train and test on GoPro. Then experiment=table2_test scores all four sets.
defaults:
  - override /model: cu_mamba
  - override /data: gopro
