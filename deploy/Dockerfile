# From the repository's root: docker build -f deploy/Dockerfile -t gpuroom:local .
# One image for server, agent and demo. It needs no CUDA: the NVIDIA Container Toolkit mounts the driver's library.
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY core core
COPY agent agent
COPY service service
COPY client client
COPY probe probe
RUN python -m venv /opt/gpuroom && /opt/gpuroom/bin/pip install --no-cache-dir -c constraints.txt ".[postgres]"

FROM python:3.11-slim
COPY --from=build /opt/gpuroom /opt/gpuroom
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/gpuroom gpuroom \
    && install -d -o gpuroom -g gpuroom -m 700 /var/lib/gpuroom
ENV PATH=/opt/gpuroom/bin:$PATH GPUROOM_DATA=/var/lib/gpuroom PYTHONUNBUFFERED=1
# A numeric id, so that Kubernetes can verify that the user is not root.
USER 10001:10001
EXPOSE 9478
ENTRYPOINT ["gpuroom"]
CMD ["serve", "--host", "0.0.0.0"]
