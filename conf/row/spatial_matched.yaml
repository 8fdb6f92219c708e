# @package _global_
# As wide as it takes to have the table's 15.6 M parameters.
defaults:
  - spatial

model:
  width: 31
