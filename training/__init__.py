"""SPTNet in torch: from image folders to a run folder."""
