# @package _global_
# As equal_time_cpu, on straight motion blur of up to 11 px, with CU-Mamba's two loss terms.
defaults:
  - equal_time_cpu

data:
  degradation: blur

task:
  charbonnier_weight: 1.0
  fourier_weight: 0.1
  psnr_weight: 0.0
  epsilon: 0.01

optimizer:
  lr: 6.0e-3
