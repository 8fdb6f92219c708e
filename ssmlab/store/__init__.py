"""The stored formats. Each carries a version, and reading one never runs code from it."""
