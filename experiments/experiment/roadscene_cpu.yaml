# @package _global_
# Real visible and thermal scenes, within 20 minutes on 2 cores.
defaults:
  - override /model: mambareg_plus
  - override /data: roadscene
