# Built from the repository's root: docker build -f ops/Dockerfile --target serve .
FROM python:3.14.8-slim-bookworm AS base
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home sptnet \
    && install --directory --owner sptnet /model /images /data
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1

FROM base AS source
RUN python -m venv /opt/venv
WORKDIR /src
COPY . .

FROM source AS serve-packages
# cpu or gpu
ARG EXTRA=cpu
RUN --mount=type=cache,target=/root/.cache/pip \
    pip install --constraint ops/constraints.txt ".[$EXTRA]"

FROM source AS demo-packages
# PyPI's torch brings several GB of CUDA libraries.
RUN --mount=type=cache,target=/root/.cache/pip \
    pip install --constraint ops/constraints.txt --no-deps \
        --index-url https://download.pytorch.org/whl/cpu torch torchvision \
    && pip install --constraint ops/constraints.txt ".[cpu,train]"

# Trains and exports the demo's model.
FROM base AS demo
COPY --from=demo-packages /opt/venv /opt/venv
COPY ops/demo-model.sh /opt/demo-model.sh
USER 10001
ENTRYPOINT ["sh", "/opt/demo-model.sh"]

# Serves, with no torch.
FROM base AS serve
COPY --from=serve-packages /opt/venv /opt/venv
USER 10001
EXPOSE 8000
ENTRYPOINT ["sptnet-cli"]
