"""Naive Bayes: Gaussian for numbers, smoothed frequencies for text."""
