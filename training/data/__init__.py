"""Labelled images, from class folders or packed shards. Listing and packing import no torch."""
