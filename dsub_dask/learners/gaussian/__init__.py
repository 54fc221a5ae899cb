"""One Gaussian for each class: a mixture fitted by EM, and quadratic discriminant analysis."""
