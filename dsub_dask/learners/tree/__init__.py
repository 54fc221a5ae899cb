"""Exact CART with the Gini criterion, on columns that are sorted once for all members."""
