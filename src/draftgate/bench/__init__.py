"""`draftgate bench`: our engine beside the alternatives, in one run. No workflow package."""
