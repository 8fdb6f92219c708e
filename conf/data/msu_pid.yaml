defaults:
  - /shared/registration_data@_here_

_target_: ssmlab.data.MSUPID
moving: rgb
fixed: ir
crop_size: 128
train_pairs: 300
test_pairs: 900
paper_split: false # true: train and test on the same plants, as the paper does
augment: false
crop: null # such as 96: train on turned and zoomed squares
track: false # true: follow optical flow through the frames between a pair, for task.tracking_weight
name_pattern: 'plant_?(?P<plant>\d+)_day_?(?P<day>\d+)_hour_?(?P<hour>\d+)'
refine_smoothness: 10.0
