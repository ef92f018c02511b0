# The gate tests decoding's own sampling settings, or fixed ones if decoding is greedy.
prompts: 4
draws: 2000  # Independent requests for each statistical case.
alpha: 0.001  # The chance that a correct sampler fails any statistical test.
