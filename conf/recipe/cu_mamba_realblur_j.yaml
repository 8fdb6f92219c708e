# @package _global_
# Table II, with the settings for GoPro.
defaults:
  - cu_mamba_gopro

paper:
  psnr: 33.21
  ssim: 0.936
