"""The model matrix (`Design`), its terms, and the rows that it is evaluated on (`Dataset`).

`formula/` builds these objects, and the solvers read the matrix one block of rows at a time.
"""
