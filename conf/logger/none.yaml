# @package _global_
# The run folder alone. Nothing touches the network.
logger: null
