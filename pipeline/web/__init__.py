"""What a stream serves over HTTP: metrics, health, the API and the review page."""
