"""Text, HTML, LaTeX, CSV and plots, rendered from data frames. No module here depends on a fit.

`summary` lays out tables through the `to_*` modules, `page` and `cross_checks` write the HTML
report, and the `*plots` modules draw.
"""
