# @package _global_
# The first stage of the built-in `denoise` model. docs/denoising.md has the whole command.
defaults:
  - override /model: cu_mamba_plus
  - override /data: photos

name: denoise

model:
  widths: [48, 80, 112]
  depths: [2, 2, 3]
  scans: 0 # the convolutions already see all of a training crop
  patch: 2
  linear_path: false

data:
  scene_pattern: "^[^_]+" # a photo's three sizes stay together
  crop: 64
  batch_size: 12
  val_share: 0.05
  test_share: 0.02
  val_crop: 256
  sigma: [4, 55]
  camera_sigma: [3, 40]
  jpeg_quality: [68, 95]
  degradation: # shares of the crops
    noise: 26
    texture+noise: 10
    noise+clip: 4
    zoom+noise+clip: 1
    noise+jpeg: 1
    noise+clip+grey: 3
    poisson+clip: 1
    zoom+dim+poisson+clip+grey: 1
    correlated+clip: 1
    banding+noise+clip: 1
    camera: 2
    texture+camera: 1
    zoom+camera: 2
    zoom+dim+camera: 8
    zoom+camera+grey: 1
    zoom+camera+jpeg: 1
    camera+reduction+jpeg: 2
    zoom+camera+reduction+jpeg: 15
    zoom+dim+camera+reduction+jpeg: 7
    graphics+noise+clip: 1
    none: 4
    texture+clip: 4
    zoom+clip: 1
    grey: 1
    texture+clip+grey: 1
    graphics: 2

task:
  charbonnier_weight: 0.0
  psnr_weight: 1.0
  epsilon: 0.008

optimizer:
  lr: 2.5e-3
  weight_decay: 0.05

schedule:
  warmup_steps: 100
  decay_steps: 20000 # the second stage takes the rate the rest of the way to zero

trainer:
  max_steps: 13500
  val_check_interval: 100000 # only at the end: six images of mixed noise could not choose a checkpoint
