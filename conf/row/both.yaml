# @package _global_
# A row of CU-Mamba's Table IV.
name: both
model:
  block: both
paper:
  psnr: 33.53
  ssim: 0.965
