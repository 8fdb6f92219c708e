# Scenes made of clean photos, with synthetic shake, motion and defocus, and their deconvolutions.
_target_: ssmlab.data.restoration.moving_scenes.MovingScenes
root: null
batch_size: 2 # new scenes in a step; the task takes many more crops from the latest ones
crop: 208
val_crop: 256
draws: 24
blur_length: 44
split_seed: 0
val_share: 0.05
test_share: 0.1
workers: null
cache_dir: null
