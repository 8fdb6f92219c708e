# @package _global_
# VoxelMorph-2, with its authors' size, loss and learning rate. docs/baselines.md lists the departures.
defaults:
  - mambareg
  - /row/voxelmorph

task:
  smoothness_weight: 1 # their 0.01 of the similarity's weight

schedule:
  shape: constant
