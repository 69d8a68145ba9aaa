"""The Python state that a function can reach: guard what is understood, and refuse the rest."""
