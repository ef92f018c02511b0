"""SD-3: does sampled speculative decoding keep the target's law?"""
