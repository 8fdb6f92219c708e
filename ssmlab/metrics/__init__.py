"""Scores. Every function returns one value an image."""
