"""Files: images, fields, and writing them safely."""
