"""Released import paths. The code is in `draftgate.experiment`."""
