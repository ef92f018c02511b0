"""The next-concept model, its prefix cache, and the Sudoku task that measures both."""
