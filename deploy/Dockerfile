# From the repository's root:  docker build -f deploy/Dockerfile -t stream-nb .
FROM python:3.14-slim AS build
COPY pyproject.toml README.md /source/
COPY stream_nb /source/stream_nb
RUN python -m venv /opt/stream-nb && /opt/stream-nb/bin/pip install --no-cache-dir "/source[fast,registry,s3]"

FROM python:3.14-slim
COPY --from=build /opt/stream-nb /opt/stream-nb
COPY deploy/entrypoint.sh /opt/stream-nb/entrypoint.sh
# Numba keys its cache by processor, so the kernels are built for any of this architecture.
ENV PATH=/opt/stream-nb/bin:$PATH \
    NUMBA_CPU_NAME=generic \
    STREAM_NB_KERNELS=/opt/stream-nb/kernels
RUN NUMBA_CACHE_DIR=$STREAM_NB_KERNELS stream-nb compile \
    && chmod -R a+rX /opt/stream-nb \
    && useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin stream-nb \
    && install -d -o 10001 -g 10001 -m 700 /var/lib/stream-nb
USER 10001:10001
WORKDIR /var/lib/stream-nb
EXPOSE 9464
ENTRYPOINT ["/bin/sh", "/opt/stream-nb/entrypoint.sh"]
CMD ["run", "/etc/stream-nb/worker.toml", "--log-format", "json"]
