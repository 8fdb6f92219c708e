# @package _global_
# No extractors and no Mamba, as by default.
name: plus_neither
model: {extractors: false, head_mamba: none}
