# @package _global_
# Our coarse-to-fine variant, sized for a CPU.
defaults:
  - /task: registration
  - /shared/two_stages

model:
  _target_: ssmlab.models.MambaRegPlus
  code_channels: 8
  blocks: 1
  mdfe_mamba: none
  mife_mamba: none
  head_mamba: none # or bi
  state_size: 16
  strides: [8, 4, 4]
  width: 32
  smoothing: 3
  integration_steps: 7
  extractors: false # true adds the MD and MI extractors, and the first stage that guides them
  recurrence: true
  correction: matching # or direct

task:
  field_weight: 10
  matching_weight: 20

optimizer:
  lr: 2.0e-3

schedule:
  shape: cosine
  warmup_steps: 50

teacher:
  max_steps: 300
  task:
    agreement_weight: 0.1
    md_weight: 1.0
  optimizer:
    lr: 2.0e-2

test:
  refine: true

trainer:
  max_steps: 3000
  val_check_interval: 500
  gradient_clip_val: 1.0
