# @package _global_
# The whole of mambareg_plus.
name: plus
