# @package _global_
# No Mamba at the coarse level.
name: plus_no_mamba
model: {head_mamba: none}
