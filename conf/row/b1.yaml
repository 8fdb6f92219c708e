# @package _global_
# A row of MambaReg's Table 2.
name: B1
model: {mdfe_mamba: none, mife_mamba: none, head_mamba: none}
task: {roi_mask: false}
paper: {dice: 0.7878, mse: 67.05e-4, ncc: 0.8732, ssim: 0.8182}
