"""Turn a declared data asset into the files that a job reads: fetch, unpack and pack them."""
