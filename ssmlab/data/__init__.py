"""Data sets, as LightningDataModules."""

import os

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # importing albumentations would otherwise ask the network
