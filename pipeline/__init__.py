"""The running service: worker, state, transports, monitoring, review and HTTP."""
