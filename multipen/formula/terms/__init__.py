"""Build a formula's terms: `expanded_formula` classifies them, and `assemble` runs the builders."""
