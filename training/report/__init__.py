"""What a run shows of itself: one HTML page that stands alone, and a CSV of labels."""
