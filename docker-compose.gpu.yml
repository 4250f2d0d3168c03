# Put COMPOSE_FILE=docker-compose.yml:docker-compose.gpu.yml in .env, then: docker compose up --build
# It needs an NVIDIA GPU and the NVIDIA Container Toolkit, and has never been run on one.
x-gpu: &gpu
  build:
    args: {EXTRA: gpu}
  # A process that does not get CUDA stops, and does not fall back to the CPU.
  environment:
    SPTNET_DEVICE: cuda
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: 1, capabilities: [gpu]}

services:
  worker: *gpu
  discoverer: *gpu
