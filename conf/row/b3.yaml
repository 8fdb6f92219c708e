# @package _global_
# A row of MambaReg's Table 2.
name: B3
model: {mdfe_mamba: bi, mife_mamba: bi, head_mamba: none}
task: {roi_mask: false}
paper: {dice: 0.8112, mse: 58.22e-4, ncc: 0.8936, ssim: 0.8307}
