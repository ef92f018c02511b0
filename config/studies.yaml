# The prespecified studies: each id, and the hash of the one config that may carry it.
# Once a study has run, its line never changes: other settings need another id.
DG-002: "bdf454f4338c9aae"
