"""SPTNet in torch."""
