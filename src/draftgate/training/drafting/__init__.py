"""Teacher data, and the training and measuring of learned drafters."""
