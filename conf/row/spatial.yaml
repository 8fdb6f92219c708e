# @package _global_
# A row of CU-Mamba's Table IV.
name: spatial
model:
  block: spatial
paper:
  psnr: 33.31
  ssim: 0.963
