defaults:
  - aligned_pairs

_target_: ssmlab.data.image_pairs.RoadScene
moving_dir: crop_LR_visible
fixed_dir: cropinfrared
moving: visible
fixed: thermal
