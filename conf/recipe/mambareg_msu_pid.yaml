# @package _global_
# The paper's figures are on its own split, data.paper_split=true.
paper:
  dice: 0.8344
  mse: 51.00e-4
  ncc: 0.9101
  ssim: 0.8388
