"""The stages of fitting and scoring, as Dask tasks."""
