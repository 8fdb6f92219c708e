# @package _global_
# MambaReg's loss (Eq. 8) and optimiser.
task:
  _target_: ssmlab.tasks.Registration
  similarity_weight: 100
  smoothness_weight: 10
  guidance_weight: 25 # with 0 there is no first stage
  reconstruction_weight: 10
  field_weight: 0 # not in the paper
  matching_weight: 0 # not in the paper
  tracking_weight: 0 # not in the paper; needs data.track=true
  bending_weight: 0 # not in the paper
  guidance: mi # or decoded, as in InMIR
  similarity: auto # mse, mind or mutual_information
  roi_mask: true
  roi_only: false # true: Eq. 5 is a mean over each pair's mask, however small
  mask_borders: false # leave out of Eq. 5 what no field can match

optimizer:
  _target_: torch.optim.Adam
  lr: 1.0e-4
  fused: true

schedule:
  _target_: ssmlab.training.Schedule
  shape: polynomial
  power: 0.9
  warmup_steps: 0
