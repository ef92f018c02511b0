"""What a study measures: a request goes in, and its tokens, times and counters come out."""
