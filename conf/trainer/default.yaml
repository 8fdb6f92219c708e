# Lengths and intervals count optimiser steps. Any other argument of Lightning's Trainer is given as +trainer.NAME=VALUE.
_target_: ssmlab.runtime.trainer.TrainerSettings
max_steps: 10000 # for each stage
max_time: null # such as 00:04:00:00 (days first): save and stop after this long; the same command continues
val_check_interval: 1000 # there is always a validation after the last step too
log_every_n_steps: 50
checkpoint_every_n_steps: null # last.ckpt is saved at each validation, this often,
checkpoint_minutes: 2 # and after this long
precision: 32-true # or bf16-mixed, 16-mixed
matmul_precision: highest # or high, medium: faster float32 products on a GPU
compile: false # or true, or torch.compile's arguments
cuda_graphs: auto # replay each step on a GPU with no Python; auto does if the run has no code or callback of your own
gradient_clip_val: null # the largest norm of the whole gradient
ema_decay: null # e.g. 0.999: validate, test and keep a moving average of the weights
micro_batch: null # samples that go through a device at once; by default as many as fit in half of the free memory
activation_checkpointing: false
deterministic: false # true refuses an operation that cannot be, and warn goes on; a CPU always is
accelerator: auto # cuda if there is one, else cpu; or mps
devices: 1
num_nodes: 1
find_unused_parameters: false # DDP needs it for a network of your own that leaves some parameters unused
