FROM python:3.14-slim-trixie AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY migrations migrations
COPY models models
COPY service service
RUN python -m venv /opt/knowtrace
RUN /opt/knowtrace/bin/pip install --no-cache-dir --only-binary :all: --constraint constraints.txt '.[dask]'

FROM python:3.14-slim-trixie
RUN useradd --uid 10001 --create-home knowtrace && install --directory --owner knowtrace --mode 0700 /data
COPY --from=build /opt/knowtrace /opt/knowtrace
# The kernels' cache stays writable: on another kind of processor than the builder's, they compile again at the start.
ENV PATH=/opt/knowtrace/bin:$PATH KNOWTRACE_DATA_DIR=/data NUMBA_CACHE_DIR=/home/knowtrace/kernels
USER 10001
WORKDIR /data
RUN knowtrace warm
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
  CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["knowtrace", "serve", "--host", "0.0.0.0", "--port", "8000"]
