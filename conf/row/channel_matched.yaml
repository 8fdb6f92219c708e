# @package _global_
# As wide as it takes to have the table's 16.3 M parameters.
defaults:
  - channel

model:
  width: 73
