"""Linear members: ridge, logistic regression, a linear SVM and linear discriminant analysis."""
