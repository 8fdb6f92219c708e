# @package _global_
# Table II, with the settings for GoPro.
defaults:
  - cu_mamba_gopro

paper:
  psnr: 41.01
  ssim: 0.976
