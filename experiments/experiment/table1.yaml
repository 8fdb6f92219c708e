# @package _global_
# CU-Mamba's Table I: train and test on SIDD. Then mode=test data=dnd writes DND's submission.
defaults:
  - override /model: cu_mamba
  - override /data: sidd
