defaults:
  - /shared/registration_data@_here_

_target_: ssmlab.data.Komatsuna
moving: rgb
fixed: synthetic_ir # computed from the colours
crop_size: 128
train_pairs: 2000
test_pairs: 300
test_hours_apart: null # such as 12: test only on pairs that far apart
augment: true
crop: null # such as 96: train on turned and zoomed squares
track: false # true: follow optical flow through the frames between a pair, for task.tracking_weight
refine_smoothness: 10.0
