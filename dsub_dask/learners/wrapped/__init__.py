"""Any scikit-learn classifier or pipeline as a base learner."""
