"""RaSE (Tian and Feng, 2021): each member is the best of many random subspaces, judged as wholes."""
