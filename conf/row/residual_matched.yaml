# @package _global_
# As wide as it takes to have the table's 16.1 M parameters.
defaults:
  - residual

model:
  width: 21
