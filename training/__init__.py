"""A distributed image classifier. `train.py` is the place to start reading."""
