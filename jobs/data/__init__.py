"""From a declared data asset to the files that a job reads: fetch, unpack and pack."""
