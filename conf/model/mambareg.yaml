# @package _global_
# The paper's network and recipe: row B6 of its Table 2.
defaults:
  - /task: registration
  - /shared/two_stages

model:
  _target_: ssmlab.models.MambaReg
  code_channels: 64
  blocks: 4
  mdfe_mamba: bi # bi, uni or none
  mife_mamba: bi
  head_mamba: bi
  state_size: 16
  codes: signed # or edges
  mi_share: null # or a share of the variance, such as 0.3
  recurrence: true # false is the control: the same layers with no state
  head_start: random # or matching
  extractors: true # false leaves the head alone, with no first stage
  head: null # a module of your own in the U-Net's place

seed: 3407

trainer:
  max_steps: 75000
  val_check_interval: 1500
