# @package _global_
# Table II. The crop, batch and length are Uformer's.
data:
  crop: 256
  batch_size: 8

trainer:
  max_steps: 789000
  val_check_interval: 3000

paper:
  psnr: 33.53
  ssim: 0.965
