# @package _global_
# A plain displacement.
name: plus_no_velocity
model: {integration_steps: 0}
