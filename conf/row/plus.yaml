# @package _global_
# mambareg_plus with every part.
name: plus
model: {extractors: true, head_mamba: bi}
