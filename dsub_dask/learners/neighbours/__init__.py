"""Learners that keep the training rows and judge a new row by those around it."""
