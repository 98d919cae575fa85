"""Keep the names of earlier releases working.

`names` has the table of what has moved, and `importer` serves the old names from it. The other
modules here hold what has no successor with the same arguments, written on top of today's code.
Nothing else in amlstack uses an old name, and mypy, which doesn't know them, keeps it so.
"""
