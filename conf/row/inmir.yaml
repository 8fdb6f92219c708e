# @package _global_
# InMIR's network and loss (Deng et al., 2023), with the size and the recipe of the model that this row is given to.
name: InMIR
model: {mdfe_mamba: none, mife_mamba: none, head_mamba: none, head: null} # only MambaReg's own U-Net will do
task: {roi_mask: false, guidance: decoded}
