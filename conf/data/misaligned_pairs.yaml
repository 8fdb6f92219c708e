defaults:
  - aligned_pairs

_target_: ssmlab.data.image_pairs.MisalignedPairs
max_shift: 0.02
