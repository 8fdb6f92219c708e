# @package _global_
# `make demo`: a small CU-Mamba learns to remove synthetic noise from scikit-image's photos.
defaults:
  - override /model: cu_mamba_small
  - override /data: photos

data:
  clip: true
