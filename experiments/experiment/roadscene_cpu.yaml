# @package _global_
# Real visible and thermal scenes, within 15 minutes on one core.
defaults:
  - override /model: mambareg_plus
  - override /data: roadscene

trainer:
  max_steps: 1500
