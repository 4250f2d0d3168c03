"""The running service: worker, discoverer, store, transports and metrics."""
