"""How both heads train: on the target's states, and then on their own, as in a draft."""

DEPTHS = 3  # Each trains on the half of the last one's nodes that a draft would likeliest reach.
DEPTH_WEIGHT = 0.5
LABEL_TEMPERATURE = 0.6  # Greedy acceptance cares for the top of the target's law.
STATE_WEIGHT = 12.0
NOISE = 0.2  # On the target's states that a head reads.
PROMPT_WEIGHT = 0.5
