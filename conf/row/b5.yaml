# @package _global_
# A row of MambaReg's Table 2.
name: B5
model: {mdfe_mamba: bi, mife_mamba: bi, head_mamba: bi}
task: {roi_mask: false}
paper: {dice: 0.8273, mse: 50.20e-4, ncc: 0.912, ssim: 0.8424}
