# @package _global_
# The finest stage alone.
name: plus_one_level
model: {strides: [4]}
