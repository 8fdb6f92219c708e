# @package _global_
# A row of MambaReg's Table 2.
name: B6
model: {mdfe_mamba: bi, mife_mamba: bi, head_mamba: bi}
task: {roi_mask: true}
paper: {dice: 0.8344, mse: 51.00e-4, ncc: 0.9101, ssim: 0.8388}
