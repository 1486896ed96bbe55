"""Parse formula text into a syntax tree, and expand the tree into terms. No data are read here."""
