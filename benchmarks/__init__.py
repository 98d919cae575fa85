"""Benchmarks that compare amlstack with what people would use instead, run by `make bench`."""
