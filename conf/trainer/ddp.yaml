# Every device of each node. The effective batch stays data.batch_size.
defaults:
  - default

devices: auto
