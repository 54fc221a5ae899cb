"""Checking data, ranking features, evaluating, tuning, the study and reports."""
