# @package _global_
# Table I. The crop, batch and length are Uformer's.
data:
  crop: 128
  batch_size: 32

trainer:
  max_steps: 750000
  val_check_interval: 3000

paper:
  psnr: 40.22
  ssim: 0.962
