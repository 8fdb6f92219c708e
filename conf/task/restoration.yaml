# @package _global_
# CU-Mamba's loss and optimiser. The weight decay is Uformer's, whose settings the paper follows.
task:
  _target_: ssmlab.tasks.Restoration
  charbonnier_weight: 1.0
  fourier_weight: 0.1
  psnr_weight: 0.0 # not in the paper
  epsilon: 1.0e-3 # Charbonnier's

optimizer:
  _target_: torch.optim.AdamW
  lr: 5.0e-5
  betas: [0.9, 0.999]
  weight_decay: 0.02
  fused: true

schedule:
  _target_: ssmlab.training.Schedule
  shape: cosine
  warmup_steps: 0
  final_lr: 1.0e-6
