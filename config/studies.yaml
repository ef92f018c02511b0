# The prespecified studies: each id, and the hash of the one config that may carry it.
# Once a study has run, its line never changes: other settings need another id.
DG-002: "4b1ac5e113800c4c"
