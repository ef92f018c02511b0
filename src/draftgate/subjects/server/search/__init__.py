"""The search for a server's best flags: discover, replay, price and race, on the tune split."""
