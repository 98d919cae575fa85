"""Labelled images, from class folders or packed shards. Only `loading` imports torch."""
