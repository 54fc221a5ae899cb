"""The base learners. Pass one as `estimator`, or its name for its default parameters."""

lazy from dsub_dask.learners.bayes.learner import NaiveBayes
lazy from dsub_dask.learners.gaussian.learner import GMM, QDA
lazy from dsub_dask.learners.linear.learner import LDA, SVM, Logistic, Ridge
lazy from dsub_dask.learners.neighbours.learner import KDE, KNN, Parzen
lazy from dsub_dask.learners.tree.learner import Tree

__all__ = ["GMM", "KDE", "KNN", "LDA", "QDA", "SVM", "Logistic", "NaiveBayes", "Parzen", "Ridge", "Tree"]
