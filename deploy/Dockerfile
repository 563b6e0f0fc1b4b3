# From the repository's root: docker build -f deploy/Dockerfile -t csilink .
FROM python:3.14-slim-trixie AS build
# PyPI's torch for Linux brings several GB of CUDA. An empty value leaves the choice to pip's own settings.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY constraints.txt /build/constraints.txt
RUN python -m venv /opt/csilink
RUN /opt/csilink/bin/pip install --no-deps --constraint /build/constraints.txt \
    ${TORCH_INDEX:+--index-url $TORCH_INDEX} torch
COPY . /build/source
RUN /opt/csilink/bin/pip wheel --no-deps --wheel-dir /build/wheels /build/source
RUN /opt/csilink/bin/pip install --constraint /build/constraints.txt /build/wheels/*.whl

FROM python:3.14-slim-trixie
COPY --from=build /opt/csilink /opt/csilink
RUN useradd --uid 10001 --no-create-home csilink && install -d -o csilink /var/cache/csilink
# Numba compiles for the CPU that it runs on, so the kernels are cached at run time and not in the image.
ENV PATH=/opt/csilink/bin:$PATH NUMBA_CACHE_DIR=/var/cache/csilink
USER 10001
ENTRYPOINT ["csilink"]
CMD ["--help"]
