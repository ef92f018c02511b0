"""PC-1 and PC-2: the next-concept model's prefix cache."""
