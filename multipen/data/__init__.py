"""Read the user's data frame, and convert its columns to floats, Booleans, factors or matrices."""
