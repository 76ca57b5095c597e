FROM python:3.11.14-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1

# Dependencies first, so that a change to Warmrank does not install TensorFlow again.
COPY requirements/run.txt /source/requirements/run.txt
RUN pip install --no-deps --requirement /source/requirements/run.txt
COPY . /source
RUN pip install --no-deps /source

# A new volume on /data takes this owner.
RUN useradd --uid 10001 --create-home warmrank && install --directory --owner warmrank /data
USER 10001
WORKDIR /home/warmrank
# Numba cannot write its cache beside the installed code.
ENV WARMRANK_HOME=/data NUMBA_CACHE_DIR=/home/warmrank/.cache/numba

EXPOSE 8080
CMD ["warmrank", "up"]
