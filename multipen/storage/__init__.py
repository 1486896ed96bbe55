"""The saved file, whose format docs/saving.md describes.

`saving` computes the tables to store, `contents` selects what the file holds, `codec` converts that
to JSON and arrays under the names in `schema`, and `archive` writes those. `multipen.loading`
reverses these steps, after `version_1` has migrated an older document.
"""
