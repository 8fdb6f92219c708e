# @package _global_
# VoxelMorph's network (Balakrishnan et al., 2019), with the recipe of the model that this row is given to.
name: VoxelMorph
model: {extractors: false, head_mamba: none, head: null} # only MambaReg's own U-Net will do
task: {roi_mask: false}
