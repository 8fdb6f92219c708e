# @package _global_
# The paper's network and losses on RoadScene, with small extractors: B6 is the whole of it, and B1 has no Mamba.
defaults:
  - override /model: mambareg_small
  - override /data: roadscene

data:
  size: 128 # the paper's
  crop: [48, 72] # the same share of a scene as mambareg_plus sees

trainer:
  max_steps: 1500
  val_check_interval: 500

test:
  refine: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: b1,b6
      paper: "null" # its figures are for plants
