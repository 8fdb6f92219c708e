"""One LightningModule for each task. The network and the optimiser are given to it."""
