"""Keys, manifests and gates."""
