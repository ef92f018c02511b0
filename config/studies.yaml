# The prespecified studies: each id, and the hash of the one config that may carry it.
# Once a study has run, its line never changes: other settings need another id.
DG-002: "bdf454f4338c9aae"
DG-003: "adce360ac68a6a7b"
DG-004: "06a2ff0f7d08355f"
DG-005: "d8fa60654d68bd8b"
