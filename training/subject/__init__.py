"""Finding the subject of a whole frame: what stands out in it, or what differs from normal."""
