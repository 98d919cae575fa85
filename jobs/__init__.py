"""From a job file to a running job: `spec` reads it, `plan` decides it, a back end runs it."""

from jobs._released import importer as _importer

_importer.install()
