# @package _global_
# cu_mamba_plus with a scan along the rows and one along the columns, beside its control, on synthetic banding.
defaults:
  - override /model: cu_mamba_plus
  - override /data: photos

name: plus_recurrence_${model.recurrence}

model:
  widths: [16, 32]
  depths: [1, 2]
  scans: 2

data:
  degradation: banding
  crop: 96
  batch_size: 1
  val_crop: 128

optimizer:
  momentum: 0.9

trainer:
  max_steps: 400
  val_check_interval: 400

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.recurrence: true,false
