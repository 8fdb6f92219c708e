# @package _global_
# The head on the images themselves.
name: plus_no_extractors
model: {extractors: false}
