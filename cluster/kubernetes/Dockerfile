# From the repository's root: docker build -f cluster/kubernetes/Dockerfile -t dsub-dask .
FROM python:3.15-slim
COPY pyproject.toml README.md LICENSE /source/
COPY dsub_dask /source/dsub_dask
RUN pip install --no-cache-dir "/source[s3]" && useradd --create-home --uid 1000 dask
USER 1000
WORKDIR /home/dask
ENV NUMBA_CACHE_DIR=/home/dask/.cache/numba
CMD ["dsub-dask", "--help"]
