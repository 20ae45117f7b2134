# Docker has not built this file, though CI runs the two builds in it.
#
#   docker build -t cudavision .
#   docker run --rm --gpus all cudavision gst-inspect-1.0 cudavision
#   docker run --gpus all --network host -v ./site:/etc/cudavision -v data:/var/lib/cudavision cudavision
FROM debian:12 AS build
WORKDIR /source
COPY . .
RUN scripts/make-deb && scripts/make-wheel

FROM debian:12-slim
# NVIDIA's container runtime mounts the driver, and the GPUs that were asked for. Without `video` there is no NVDEC.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video PATH=/opt/venv/bin:$PATH
COPY --from=build /source/target/*.deb /source/target/wheels/*.whl /tmp/
RUN apt-get update \
  && apt-get install -y --no-install-recommends /tmp/*.deb glib-networking gstreamer1.0-tools gstreamer1.0-libav python3-venv ca-certificates tzdata \
  && python3 -m venv /opt/venv \
  && pip install --no-cache-dir /tmp/*.whl 'onnxruntime-gpu[cuda,cudnn]>=1.28' \
  && rm -rf /var/lib/apt/lists/* /tmp/*
CMD ["cudavision", "run", "/etc/cudavision/site.toml", "--storage", "/var/lib/cudavision"]
