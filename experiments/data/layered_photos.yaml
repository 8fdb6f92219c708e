# Layers cut from clean photos, which move apart and hide each other, seen by two made-up sensors.
_target_: ssmlab.data.registration.layered.LayeredPhotos
root: null
batch_size: 48
crop: 160
scenes_each: 16
split_seed: 0
val_share: 0.05
test_share: 0.1
workers: null
cache_dir: null
