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

seed: 3407

trainer:
  max_steps: 75000
  val_check_interval: 1500
