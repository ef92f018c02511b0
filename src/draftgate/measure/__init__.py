"""The one paired timer, the one load replay, and the replay of a recorded output."""
