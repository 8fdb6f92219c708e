# @package _global_
# Table I: trained on SIDD, and scored by the server.
paper:
  psnr: 40.34
  ssim: 0.960
