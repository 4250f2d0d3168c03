"""Images, data set listings and the model folder, as they lie on disk."""
