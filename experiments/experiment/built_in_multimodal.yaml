# @package _global_
# The network of the built-in `multimodal` method. data.root holds 67 images: the 41 photos of CLIC 2025 at 1024 px
# (github.com/imazen/codec-corpus, Unsplash licence), and the CC0 ones that experiments/built_in/denoise_textures.txt
# names. 57 of them train. The package keeps the run's model.safetensors as ssmlab/weights/multimodal.safetensors.
# That run took 341 seconds on a shared H100, and its learning rate fell in step with the clock.
defaults:
  - override /model: motion_net
  - override /data: layered_photos

name: multimodal
