# @package _global_
# Bi-Mamba in the extractors too.
name: plus_mamba_extractors
model: {extractors: true, mdfe_mamba: bi, mife_mamba: bi}
