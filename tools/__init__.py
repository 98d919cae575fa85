"""Generators of checked-in files, and measurements that take too long for the tests."""
