# @package _global_
# The paper's four losses alone.
name: plus_no_field_loss
task: {field_weight: 0, matching_weight: 0}
