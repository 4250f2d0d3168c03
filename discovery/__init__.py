"""The maths on embeddings."""
