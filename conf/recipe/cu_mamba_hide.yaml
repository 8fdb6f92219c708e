# @package _global_
# Table II, with the settings for GoPro.
defaults:
  - cu_mamba_gopro

paper:
  psnr: 31.47
  ssim: 0.944
