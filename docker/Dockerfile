# From the repository's root:  docker build --file docker/Dockerfile --tag rayprep .
# Add --build-arg EXTRA=torch for training. docs/cluster.md has the launcher lines that use the image.
ARG BASE=python:3.14-slim
FROM ${BASE}

# Ray's launcher needs rsync in every container, and ssh in the head's. User 1000 owns the files that it mounts.
# A login shell, which KubeRay can be set to use, drops the PATH below unless profile.d restores it.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates openssh-client rsync \
    && rm -rf /var/lib/apt/lists/* \
    && echo 'export PATH=/home/ray/venv/bin:$PATH' >/etc/profile.d/rayprep.sh \
    && useradd --create-home --uid 1000 --shell /bin/bash ray \
    && install -d -o ray -g ray /home/ray/rayprep
USER ray
WORKDIR /home/ray/rayprep

# Numba's cache serves only the CPU model that it was compiled for, so compile for one that all nodes can run (AVX2).
# On Arm, pass --build-arg CPU=generic.
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=${CPU} NUMBA_CPU_FEATURES="" PATH=/home/ray/venv/bin:${PATH}

# Ray's launcher starts a GPU node's container with --runtime=nvidia, which gives it only what these ask for.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

COPY --chown=ray:ray .python-version pyproject.toml constraints.txt README.md ./
COPY --chown=ray:ray cluster/install.sh cluster/compile_kernels.py cluster/
COPY --chown=ray:ray prep prep
# The cache also records each source file's time, of which an image keeps only whole seconds.
ARG EXTRA=
RUN find prep -name '*.py' -exec touch --date=2020-01-01 {} + && bash cluster/install.sh ${EXTRA}
COPY --chown=ray:ray jobs jobs

CMD ["prep", "--help"]
