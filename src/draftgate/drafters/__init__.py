"""The drafters that ship with draftgate."""
