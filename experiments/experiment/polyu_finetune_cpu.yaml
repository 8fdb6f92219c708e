# @package _global_
# Real camera noise, from the weights of experiment=denoise_cpu: give checkpoint=RUN. The two take an hour on one core.
defaults:
  - polyu_cpu

checkpoint: ${a_run_of_denoise_cpu} # fails unless it is given; Hydra's ??? would leave the default, null

model:
  depths: [1, 2, 2]

optimizer:
  lr: 2.0e-3

trainer:
  max_steps: 1100
  val_check_interval: 275
