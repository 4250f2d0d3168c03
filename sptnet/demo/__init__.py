"""The whole job on a small data set, told as it goes."""
