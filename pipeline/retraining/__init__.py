"""The state's side of retraining: exporting its images, and switching it to another model."""
